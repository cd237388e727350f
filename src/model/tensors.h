#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/tensor_source.h"
#include "model/spec.h"

namespace caravan {

// What a tensor's axis runs over, which gives both its length and how a slice cuts it.
enum class Axis {
  none,
  one,
  width,
  vocabulary,
  positions,
  token_types,
  layer_input,
  layer_inputs,  // those of each layer in turn
  heads,
  queries,
  keys,
  values,
  head,
  delta_inputs,  // queries, keys and values
  delta_heads,   // value heads
  delta_values,
  delta_head,  // one value head
  taps,
  channels,
  shared_channels,
  experts,
  held_experts,  // as many, but cut
};

// Within a layer, those of its mixer come before feed_forward_norm.
enum class Role {
  embedding,
  position_embedding,
  type_embedding,
  embedding_norm,
  embedding_norm_bias,
  layer_embedding,
  layer_projection,
  layer_projection_norm,
  output_norm,
  output,

  attention_norm,
  query,
  query_bias,
  key,
  key_bias,
  value,
  value_bias,
  query_norm,
  key_norm,
  attention_gate,
  attention_gate_bias,
  sinks,
  delta_input,
  delta_strength,
  delta_decay,
  delta_taps,
  delta_rate,
  delta_decay_bias,
  delta_norm,
  attention_output,
  attention_output_bias,
  attention_post_norm,
  attention_sum_norm,
  attention_sum_norm_bias,

  feed_forward_norm,
  router,
  router_bias,
  router_norm,
  experts_norm,
  expert_scales,
  gate,
  gate_bias,
  up,
  up_bias,
  down,
  down_bias,
  experts_post_norm,
  shared_weight,
  shared_gate,
  shared_up,
  shared_down,
  shared_post_norm,
  feed_forward_post_norm,
  feed_forward_sum_norm,
  feed_forward_sum_norm_bias,
  layer_input_gate,
  layer_input_output,
  layer_input_norm,
  output_scale,
};

// The tensors in which GGUF keeps RopeSpec's divisors.
inline constexpr const char* kRopeDivisors = "rope_freqs.weight";
inline constexpr const char* kShortDivisors = "rope_factors_short.weight";
inline constexpr const char* kLongDivisors = "rope_factors_long.weight";

// A weight of the model, and the stored tensor that holds it.
struct TensorSpec {
  Role role;
  int layer;  // -1 outside the layers
  std::string name;
  std::string hugging_face_name;
  Axis rows;  // none for a vector
  Axis columns;
  int experts = 0;  // if not 0, the tensor is a stack of this many matrices
  // Several weights may share a fused tensor. This is how many of its outputs lie before and after this weight's.
  int64_t outputs_before = 0;
  int64_t outputs_after = 0;
  int64_t outputs_together = 0;  // if not 0, the weights take turns: those two then lie around every so many outputs
  bool is_table = false;         // it has rows, but is held as floats, as a vector is

  bool is_matrix() const { return rows != Axis::none && !is_table; }
  Axis outputs() const { return is_matrix() ? rows : columns; }
};

// Every weight that the model needs, in the order of use. Those of a fused tensor have the same names.
std::vector<TensorSpec> tensor_specs(const ModelSpec& spec);
// A table of which a token reads one row.
bool is_looked_up(const ModelSpec& spec, const TensorSpec& tensor);
int64_t length_of(const ModelSpec& spec, int layer, Axis axis);
// Of the stored tensor.
std::vector<int64_t> shape_of(const ModelSpec& spec, const TensorSpec& tensor);

// Throws, naming the tensor, if it is missing or has another shape.
const TensorInfo& checked_tensor(const TensorTable& table, const std::string& name, const std::vector<int64_t>& shape);
// Throws, naming the tensor, if one is missing, has the wrong shape, or is in `table` with no use in the model.
void check_tensors(const ModelSpec& spec, const TensorTable& table, std::string TensorSpec::*naming);

}  // namespace caravan
