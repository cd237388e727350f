#include "model/tensors.h"

#include <set>
#include <string_view>

#include "base/error.h"

namespace caravan {
namespace {

using enum Axis;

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

bool is_looked_up(const ModelSpec& spec, const TensorSpec& tensor) {
  return tensor.role == Role::position_embedding || tensor.role == Role::layer_embedding ||
         (tensor.role == Role::embedding && (!spec.tied_output || spec.is_encoder));
}

int64_t length_of(const ModelSpec& spec, int layer, Axis axis) {
  static const LayerSpec kOutside;
  const LayerSpec& own = layer < 0 ? kOutside : spec.layers[layer];
  const int64_t value_heads = int64_t{own.heads} * own.delta.group;
  switch (axis) {
    case none:
    case one: return 1;
    case width: return spec.width;
    case vocabulary: return spec.vocabulary;
    case positions: return spec.trained_context;
    case token_types: return spec.token_types;
    case layer_input: return spec.layer_input_size;
    case layer_inputs: return spec.layer_input_size * std::ssize(spec.layers);
    case heads: return own.heads;
    case queries: return int64_t{own.heads} * own.head_size;
    case keys:
    case values: return int64_t{own.kv_heads} * own.head_size;
    case head: return own.head_size;
    case delta_inputs: return int64_t{2} * own.heads * own.head_size + value_heads * own.delta.value_size;
    case delta_heads: return value_heads;
    case delta_values: return value_heads * own.delta.value_size;
    case delta_head: return own.delta.value_size;
    case taps: return own.delta.taps;
    case channels: return own.channels;
    case shared_channels: return own.experts.shared_channels;
    case experts:
    case held_experts: return own.experts.count;
  }
  return 0;
}

std::vector<int64_t> shape_of(const ModelSpec& spec, const TensorSpec& tensor) {
  std::vector<int64_t> shape;
  if (tensor.experts > 0) shape.push_back(tensor.experts);
  if (tensor.is_table) shape.push_back(length_of(spec, tensor.layer, tensor.rows));
  const int64_t outputs = length_of(spec, tensor.layer, tensor.outputs());
  const int64_t turns = tensor.outputs_together == 0 ? 1 : outputs / tensor.outputs_together;
  shape.push_back(outputs + turns * (tensor.outputs_before + tensor.outputs_after));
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
