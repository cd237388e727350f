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
  int experts = 0;
};

using enum Axis;

// Names a layer's tensors.
class LayerTable {
 public:
  LayerTable(const ModelSpec& spec, int layer, std::vector<TensorSpec>& tensors)
      : spec_(spec), layer_(layer), tensors_(tensors) {}

  void add(const Entry& entry) {
    tensors_.push_back({entry.role, layer_, fmt::format("blk.{}.{}", layer_, entry.name),
                        fmt::format("model.layers.{}.{}", layer_, entry.hugging_face_name), entry.rows, entry.columns,
                        entry.experts});
  }

  void norm(Role role, std::string_view name, std::string_view hugging_face_name, Axis axis = width) {
    add({role, fmt::format("{}.weight", name), fmt::format("{}.weight", hugging_face_name), none, axis});
  }

  struct Part {
    Role weight;
    Role bias;
    Axis outputs;
  };
  // A matrix, and perhaps its bias, that holds these parts one after the other.
  void linear(std::initializer_list<Part> parts, std::string_view name, std::string_view hugging_face_name, Axis inputs,
              bool has_bias) {
    int64_t before = 0;
    int64_t after = 0;
    for (const Part& part : parts) after += length_of(spec_, layer_, part.outputs);
    for (const Part& part : parts) {
      const auto add_part = [&](Role role, std::string_view suffix, Axis rows, Axis columns) {
        add({role, fmt::format("{}.{}", name, suffix), fmt::format("{}.{}", hugging_face_name, suffix), rows, columns});
        tensors_.back().outputs_before = before;
        tensors_.back().outputs_after = after;
      };
      after -= length_of(spec_, layer_, part.outputs);
      add_part(part.weight, "weight", part.outputs, inputs);
      if (has_bias) add_part(part.bias, "bias", none, part.outputs);
      before += length_of(spec_, layer_, part.outputs);
    }
  }

 private:
  const ModelSpec& spec_;
  int layer_;
  std::vector<TensorSpec>& tensors_;
};

void add_attention(const LayerSpec& layer, LayerTable& table) {
  constexpr LayerTable::Part kQuery = {Role::query, Role::query_bias, queries};
  constexpr LayerTable::Part kKey = {Role::key, Role::key_bias, keys};
  constexpr LayerTable::Part kValue = {Role::value, Role::value_bias, values};
  table.norm(Role::attention_norm, "attn_norm", "input_layernorm");
  if (layer.fused_heads) {
    table.linear({kQuery, kKey, kValue}, "attn_qkv", "self_attn.qkv_proj", width, layer.qkv_bias);
  } else {
    table.linear({kQuery}, "attn_q", "self_attn.q_proj", width, layer.qkv_bias);
    table.linear({kKey}, "attn_k", "self_attn.k_proj", width, layer.qkv_bias);
    table.linear({kValue}, "attn_v", "self_attn.v_proj", width, layer.qkv_bias);
  }
  if (layer.head_norms) {
    table.norm(Role::query_norm, "attn_q_norm", "self_attn.q_norm", head);
    table.norm(Role::key_norm, "attn_k_norm", "self_attn.k_norm", head);
  }
  table.linear({{Role::attention_output, Role::attention_output_bias, width}}, "attn_output", "self_attn.o_proj",
               queries, layer.output_bias);
  if (layer.post_norms) table.norm(Role::attention_post_norm, "post_attention_norm", "post_attention_layernorm");
}

void add_feed_forward(const LayerSpec& layer, LayerTable& table) {
  constexpr LayerTable::Part kGate = {Role::gate, Role::gate_bias, channels};
  constexpr LayerTable::Part kUp = {Role::up, Role::up_bias, channels};
  table.norm(Role::feed_forward_norm, "ffn_norm",
             layer.post_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm");
  if (const int count = layer.experts.count; count > 0) {
    table.add({Role::router, "ffn_gate_inp.weight", "mlp.gate.weight", experts, width});
    table.add({Role::gate, "ffn_gate_exps.weight", "mlp.experts.gate_proj", channels, width, count});
    table.add({Role::up, "ffn_up_exps.weight", "mlp.experts.up_proj", channels, width, count});
    table.add({Role::down, "ffn_down_exps.weight", "mlp.experts.down_proj", width, channels, count});
  } else {
    if (layer.fused_gate) {
      table.linear({kGate, kUp}, "ffn_up", "mlp.gate_up_proj", width, layer.feed_forward_bias);
    } else {
      table.linear({kGate}, "ffn_gate", "mlp.gate_proj", width, layer.feed_forward_bias);
      table.linear({kUp}, "ffn_up", "mlp.up_proj", width, layer.feed_forward_bias);
    }
    table.linear({{Role::down, Role::down_bias, width}}, "ffn_down", "mlp.down_proj", channels,
                 layer.feed_forward_bias);
  }
  if (layer.post_norms) table.norm(Role::feed_forward_post_norm, "post_ffw_norm", "post_feedforward_layernorm");
}

std::string describe(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t length : shape) text.append(text.empty() ? "" : " x ").append(std::to_string(length));
  return text.empty() ? "a single number" : text;
}

// The spec already holds what these say.
bool is_in_spec(const ModelSpec& spec, std::string_view name) {
  return name == kRopeDivisors || name == kShortDivisors || name == kLongDivisors ||
         name.ends_with("rotary_emb.inv_freq") || (spec.tied_output && name == "lm_head.weight");
}

}  // namespace

std::vector<TensorSpec> tensor_specs(const ModelSpec& spec) {
  std::vector<TensorSpec> tensors = {
      {Role::embedding, -1, "token_embd.weight", "model.embed_tokens.weight", vocabulary, width}};
  for (int layer = 0; layer < static_cast<int>(spec.layers.size()); ++layer) {
    LayerTable table(spec, layer, tensors);
    add_attention(spec.layers[layer], table);
    add_feed_forward(spec.layers[layer], table);
  }
  tensors.push_back({Role::output_norm, -1, "output_norm.weight", "model.norm.weight", none, width});
  if (!spec.tied_output) tensors.push_back({Role::output, -1, "output.weight", "lm_head.weight", vocabulary, width});
  return tensors;
}

int64_t length_of(const ModelSpec& spec, int layer, Axis axis) {
  switch (axis) {
    case none: return 1;
    case width: return spec.width;
    case vocabulary: return spec.vocabulary;
    case queries: return int64_t{spec.layers[layer].heads} * spec.layers[layer].head_size;
    case keys:
    case values: return int64_t{spec.layers[layer].kv_heads} * spec.layers[layer].head_size;
    case head: return spec.layers[layer].head_size;
    case channels: return spec.layers[layer].channels;
    case experts: return spec.layers[layer].experts.count;
  }
  return 0;
}

std::vector<int64_t> shape_of(const ModelSpec& spec, const TensorSpec& tensor) {
  std::vector<int64_t> shape;
  if (tensor.experts > 0) shape.push_back(tensor.experts);
  shape.push_back(tensor.outputs_before + length_of(spec, tensor.layer, tensor.outputs()) + tensor.outputs_after);
  if (tensor.is_matrix()) shape.push_back(length_of(spec, tensor.layer, tensor.columns));
  return shape;
}

const TensorInfo& checked_tensor(const TensorTable& table, const std::string& name, const std::vector<int64_t>& shape) {
  const auto found = table.find(name);
  if (found == table.end()) fail("The model lacks the tensor {}. Its files are incomplete or do not match.", name);
  if (found->second.shape != shape) {
    fail("The tensor {} is {}, but the model's configuration calls for {}.", name, describe(found->second.shape),
         describe(shape));
  }
  return found->second;
}

void check_tensors(const ModelSpec& spec, const TensorTable& table, std::string TensorSpec::*naming) {
  std::set<std::string, std::less<>> used;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    const std::string& name = tensor.*naming;
    if (!table.contains(name) && tensor.role == Role::output) {
      fail(
          "The model has no output matrix ({}), and its config does not tie it to the embedding. If they are meant "
          "to be shared, set \"tie_word_embeddings\" to true in config.json.",
          name);
    }
    checked_tensor(table, name, shape_of(spec, tensor));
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
