#include <cmath>

#include "model/limits.h"
#include "model/llama.h"
#include "model/rope.h"
#include "model/sources.h"

namespace caravan {
namespace {

int read_size(const Metadata& metadata, std::string_view key, int most, std::optional<int64_t> fallback = {}) {
  const std::optional<int64_t> value = metadata.integer(key);
  if (!value && !fallback) fail("The GGUF file lacks the key {}.", key);
  return checked_size(key, value ? *value : *fallback, most);
}

RopeSpec read_rope(const Metadata& metadata, const TensorSource& source, int head_size) {
  if (metadata.integer("llama.rope.dimension_count").value_or(head_size) != head_size) {
    fail("The model turns only part of each head (llama.rope.dimension_count), which Caravan does not support.");
  }
  RopeSpec rope = plain_rope(head_size, metadata.real("llama.rope.freq_base").value_or(10000));
  const std::string type = metadata.text("llama.rope.scaling.type").value_or("linear");
  if (type == "linear") {
    const double factor =
        metadata.real("llama.rope.scaling.factor").value_or(metadata.real("llama.rope.scale_linear").value_or(0));
    if (factor != 0) scale_linearly(rope, factor);
  } else if (type != "none") {
    fail("The model's RoPE type is {:?}. Caravan supports none, linear and Llama 3's.", std::string_view(type));
  }

  // Llama 3's scaling arrives as one divisor for each pair.
  const auto divisors = source.tensors().find("rope_freqs.weight");
  if (divisors == source.tensors().end()) return rope;
  if (divisors->second.shape != std::vector<int64_t>{head_size / 2}) {
    fail("The tensor rope_freqs.weight must hold {} values, one for each pair in a head.", head_size / 2);
  }
  const std::vector<float> values = read_floats(source, divisors->first);
  for (size_t pair = 0; pair < values.size(); ++pair) rope.frequencies[pair] /= values[pair];
  return rope;
}

void refuse_other_designs(const Metadata& metadata) {
  const std::optional<std::string> architecture = metadata.text("general.architecture");
  if (!architecture) fail("The GGUF file names no architecture (general.architecture), so it is not a model.");
  if (architecture != "llama") {
    fail("The model's architecture is {:?}. Caravan runs the Llama family (\"llama\").",
         std::string_view(*architecture));
  }
  if (metadata.text("general.type").value_or("model") == "adapter") {
    fail("The GGUF file is an adapter (LoRA), not a whole model. Merge it into its base model first.");
  }
  if (metadata.integer("llama.expert_count").value_or(0) > 0) {
    fail("The model is a mixture of experts, like Mixtral, which Caravan does not run.");
  }
}

}  // namespace

ModelSpec spec_from_gguf(const Metadata& metadata, const TensorSource& source) {
  refuse_other_designs(metadata);
  const TensorTable& tensors = source.tensors();
  const auto embedding = tensors.find("token_embd.weight");
  if (embedding == tensors.end()) {
    fail("The GGUF file has no token_embd.weight. A file that holds only a vocabulary serves `caravan tokenize`.");
  }

  ModelSpec spec;
  spec.family = "llama";
  spec.width = read_size(metadata, "llama.embedding_length", kMostWidth);
  spec.vocabulary = checked_size("vocabulary", embedding->second.rows(), kMostVocabulary);
  spec.trained_context = read_size(metadata, "llama.context_length", kMostContext);
  const std::optional<double> epsilon = metadata.real("llama.attention.layer_norm_rms_epsilon");
  if (!epsilon) fail("The GGUF file lacks the key llama.attention.layer_norm_rms_epsilon.");
  spec.norm_epsilon = static_cast<float>(*epsilon);
  spec.tied_output = !tensors.contains("output.weight");

  LayerSpec layer;
  layer.heads = read_size(metadata, "llama.attention.head_count", kMostHeads);
  layer.kv_heads = read_size(metadata, "llama.attention.head_count_kv", kMostHeads, layer.heads);
  layer.head_size = read_size(metadata, "llama.attention.key_length", kMostHeadSize, spec.width / layer.heads);
  layer.channels = read_size(metadata, "llama.feed_forward_length", kMostWidth);
  layer.attention_scale = 1 / std::sqrt(static_cast<float>(layer.head_size));
  layer.qkv_bias = tensors.contains("blk.0.attn_q.bias");
  layer.output_bias = tensors.contains("blk.0.attn_output.bias");
  layer.feed_forward_bias = tensors.contains("blk.0.ffn_up.bias");
  spec.layers.assign(read_size(metadata, "llama.block_count", kMostLayers), layer);
  spec.ropes = {read_rope(metadata, source, layer.head_size)};
  validate(spec);
  return spec;
}

}  // namespace caravan
