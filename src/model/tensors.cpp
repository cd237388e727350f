#include "model/tensors.h"

#include <set>
#include <string_view>

#include "base/error.h"

namespace caravan {
namespace {

struct Entry {
  Role role;
  std::string_view name;
  std::string_view hugging_face_name;
  Axis rows;
  Axis columns;
  bool LayerSpec::*condition = nullptr;
};

using enum Axis;

constexpr Entry kLayerTensors[] = {
    {Role::attention_norm, "attn_norm.weight", "input_layernorm.weight", none, width},
    {Role::query, "attn_q.weight", "self_attn.q_proj.weight", queries, width},
    {Role::query_bias, "attn_q.bias", "self_attn.q_proj.bias", none, queries, &LayerSpec::qkv_bias},
    {Role::key, "attn_k.weight", "self_attn.k_proj.weight", keys, width},
    {Role::key_bias, "attn_k.bias", "self_attn.k_proj.bias", none, keys, &LayerSpec::qkv_bias},
    {Role::value, "attn_v.weight", "self_attn.v_proj.weight", values, width},
    {Role::value_bias, "attn_v.bias", "self_attn.v_proj.bias", none, values, &LayerSpec::qkv_bias},
    {Role::attention_output, "attn_output.weight", "self_attn.o_proj.weight", width, queries},
    {Role::attention_output_bias, "attn_output.bias", "self_attn.o_proj.bias", none, width, &LayerSpec::output_bias},
    {Role::feed_forward_norm, "ffn_norm.weight", "post_attention_layernorm.weight", none, width},
    {Role::gate, "ffn_gate.weight", "mlp.gate_proj.weight", channels, width},
    {Role::gate_bias, "ffn_gate.bias", "mlp.gate_proj.bias", none, channels, &LayerSpec::feed_forward_bias},
    {Role::up, "ffn_up.weight", "mlp.up_proj.weight", channels, width},
    {Role::up_bias, "ffn_up.bias", "mlp.up_proj.bias", none, channels, &LayerSpec::feed_forward_bias},
    {Role::down, "ffn_down.weight", "mlp.down_proj.weight", width, channels},
    {Role::down_bias, "ffn_down.bias", "mlp.down_proj.bias", none, width, &LayerSpec::feed_forward_bias},
};

int64_t length_of(Axis axis, const ModelSpec& spec, int layer) {
  switch (axis) {
    case none: return 1;
    case width: return spec.width;
    case vocabulary: return spec.vocabulary;
    case queries: return int64_t{spec.layers[layer].heads} * spec.layers[layer].head_size;
    case keys:
    case values: return int64_t{spec.layers[layer].kv_heads} * spec.layers[layer].head_size;
    case channels: return spec.layers[layer].channels;
  }
  return 0;
}

std::string describe(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t length : shape) text.append(text.empty() ? "" : " x ").append(std::to_string(length));
  return text.empty() ? "a single number" : text;
}

// The spec already holds what these say.
bool is_in_spec(const ModelSpec& spec, std::string_view name) {
  return name == "rope_freqs.weight" || name.ends_with("rotary_emb.inv_freq") ||
         (spec.tied_output && name == "lm_head.weight");
}

}  // namespace

std::vector<TensorSpec> tensor_specs(const ModelSpec& spec) {
  std::vector<TensorSpec> tensors = {
      {Role::embedding, -1, "token_embd.weight", "model.embed_tokens.weight", vocabulary, width}};
  for (int layer = 0; layer < static_cast<int>(spec.layers.size()); ++layer) {
    for (const Entry& entry : kLayerTensors) {
      if (entry.condition != nullptr && !(spec.layers[layer].*entry.condition)) continue;
      tensors.push_back({entry.role, layer, fmt::format("blk.{}.{}", layer, entry.name),
                         fmt::format("model.layers.{}.{}", layer, entry.hugging_face_name), entry.rows, entry.columns});
    }
  }
  tensors.push_back({Role::output_norm, -1, "output_norm.weight", "model.norm.weight", none, width});
  if (!spec.tied_output) tensors.push_back({Role::output, -1, "output.weight", "lm_head.weight", vocabulary, width});
  return tensors;
}

std::vector<int64_t> shape_of(const ModelSpec& spec, const TensorSpec& tensor) {
  const int64_t columns = length_of(tensor.columns, spec, tensor.layer);
  if (!tensor.is_matrix()) return {columns};
  return {length_of(tensor.rows, spec, tensor.layer), columns};
}

void check_tensors(const ModelSpec& spec, const TensorTable& table, std::string TensorSpec::*naming) {
  std::set<std::string, std::less<>> used;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    const std::string& name = tensor.*naming;
    const auto found = table.find(name);
    if (found == table.end() && tensor.role == Role::output) {
      fail(
          "The model has no output matrix ({}), and its config does not tie it to the embedding. If they are meant "
          "to be shared, set \"tie_word_embeddings\" to true in config.json.",
          name);
    }
    if (found == table.end()) fail("The model lacks the tensor {}. Its files are incomplete or do not match.", name);
    if (found->second.shape != shape_of(spec, tensor)) {
      fail("The tensor {} is {}, but the model's configuration calls for {}.", name, describe(found->second.shape),
           describe(shape_of(spec, tensor)));
    }
    used.insert(name);
  }
  for (const auto& [name, info] : table) {
    if (!used.contains(name) && !is_in_spec(spec, name)) {
      fail(
          "The model holds the tensor {:?}, which has no place in a {} model of this configuration. Running without "
          "it would give wrong answers.",
          std::string_view(name), spec.family);
    }
  }
}

}  // namespace caravan
