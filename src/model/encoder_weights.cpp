#include <algorithm>
#include <set>
#include <span>

#include "base/error.h"
#include "model/encoders.h"
#include "model/renamed.h"
#include "model/tensors.h"

namespace caravan {
namespace {

// A part of a name in the table of tensors, and what a checkpoint has in its place.
using Rename = std::pair<std::string_view, std::string_view>;

constexpr Rename kCommon[] = {{"model.", ""}, {"embed_tokens", "embeddings.word_embeddings"}};
constexpr Rename kBertRenames[] = {{"layers.", "encoder.layer."},
                                   {"self_attn.q_proj", "attention.self.query"},
                                   {"self_attn.k_proj", "attention.self.key"},
                                   {"self_attn.v_proj", "attention.self.value"},
                                   {"self_attn.o_proj", "attention.output.dense"},
                                   {"post_attention_layernorm", "attention.output.LayerNorm"},
                                   {"mlp.up_proj", "intermediate.dense"},
                                   {"mlp.down_proj", "output.dense"},
                                   {"post_mlp_layernorm", "output.LayerNorm"}};
// Nomic's own. transformers can also save the table's names.
constexpr Rename kNomicRenames[] = {{"layers.", "encoder.layers."},
                                    {"embeddings.LayerNorm", "emb_ln"},
                                    {"self_attn.qkv_proj", "attn.Wqkv"},
                                    {"self_attn.o_proj", "attn.out_proj"},
                                    {"post_attention_layernorm", "norm1"},
                                    {"up_proj", "fc11"},
                                    {"gate_proj", "fc12"},
                                    {"down_proj", "fc2"},
                                    {"post_mlp_layernorm", "norm2"}};
// In checkpoints that came from TensorFlow.
constexpr Rename kOldNorms[] = {{"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}};

std::string with(std::span<const Rename> renames, std::string name) {
  for (const auto& [part, replacement] : renames) {
    if (const size_t at = name.find(part); at != std::string::npos) name.replace(at, part.size(), replacement);
  }
  return name;
}

// A model with a head keeps the encoder under a name.
std::string prefix_of(const TensorTable& stored) {
  for (const std::string prefix : {"bert.", "nomic_bert."}) {
    if (stored.contains(prefix + "embeddings.word_embeddings.weight")) return prefix;
  }
  return {};
}

// The heads of pre-training, and constants that were saved with the weights.
bool is_unused(std::string_view name, std::string_view prefix) {
  if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  return name.starts_with("pooler.") || name.starts_with("cls.") || name == "embeddings.position_ids" ||
         name == "embeddings.token_type_ids" || name.ends_with("rotary_emb.inv_freq");
}

}  // namespace

std::unique_ptr<TensorSource> encoder_weights(std::unique_ptr<FileTensors> source, ModelSpec& spec) {
  const TensorTable& stored = source->tensors();
  const std::string prefix = prefix_of(stored);
  const bool has_nomic_names = !spec.ropes.empty() && stored.contains(prefix + "emb_ln.weight");
  for (LayerSpec& layer : spec.layers) layer.fused_heads = has_nomic_names;
  std::span<const Rename> renames;
  if (spec.ropes.empty()) renames = kBertRenames;
  if (has_nomic_names) renames = kNomicRenames;

  std::map<std::string, std::string> stored_names;
  std::set<std::string> used;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    std::string name = prefix + with(renames, with(kCommon, tensor.hugging_face_name));
    if (stored.contains(with(kOldNorms, name))) name = with(kOldNorms, name);
    checked_tensor(stored, name, shape_of(spec, tensor));
    source->check_readable(name);
    used.insert(stored_names[tensor.name] = name);
  }
  for (const auto& [name, info] : stored) {
    if (used.contains(name) || is_unused(name, prefix)) continue;
    fail(
        "The model holds the tensor {:?}, which has no place in a {} model of this configuration. Running without it "
        "would give wrong embeddings.",
        std::string_view(name), spec.family);
  }
  return renamed(std::move(source), std::move(stored_names));
}

}  // namespace caravan
