#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/tensor_source.h"
#include "model/spec.h"

namespace caravan {

// What a tensor's axis runs over, which gives both its length and how a slice cuts it.
enum class Axis { none, width, vocabulary, queries, keys, values, head, channels, experts };

enum class Role {
  embedding,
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
  attention_output,
  attention_output_bias,
  attention_post_norm,
  feed_forward_norm,
  router,
  gate,
  gate_bias,
  up,
  up_bias,
  down,
  down_bias,
  feed_forward_post_norm,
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

  bool is_matrix() const { return rows != Axis::none; }
  Axis outputs() const { return is_matrix() ? rows : columns; }
};

// Every weight that the model needs, in the order of use. Those of a fused tensor have the same names.
std::vector<TensorSpec> tensor_specs(const ModelSpec& spec);
int64_t length_of(const ModelSpec& spec, int layer, Axis axis);
// Of the stored tensor.
std::vector<int64_t> shape_of(const ModelSpec& spec, const TensorSpec& tensor);

// Throws, naming the tensor, if it is missing or has another shape.
const TensorInfo& checked_tensor(const TensorTable& table, const std::string& name, const std::vector<int64_t>& shape);
// Throws, naming the tensor, if one is missing, has the wrong shape, or is in `table` with no use in the model.
void check_tensors(const ModelSpec& spec, const TensorTable& table, std::string TensorSpec::*naming);

}  // namespace caravan
