#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/tensor_source.h"
#include "model/spec.h"

namespace caravan {

// What a tensor's axis runs over, which gives both its length and how a slice cuts it.
enum class Axis { none, width, vocabulary, queries, keys, values, channels };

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
  attention_output,
  attention_output_bias,
  feed_forward_norm,
  gate,
  gate_bias,
  up,
  up_bias,
  down,
  down_bias,
};

struct TensorSpec {
  Role role;
  int layer;  // -1 outside the layers
  std::string name;
  std::string hugging_face_name;
  Axis rows;  // none for a vector
  Axis columns;

  bool is_matrix() const { return rows != Axis::none; }
};

// Every tensor that the model needs, in the order of use.
std::vector<TensorSpec> tensor_specs(const ModelSpec& spec);
std::vector<int64_t> shape_of(const ModelSpec& spec, const TensorSpec& tensor);

// Throws, naming the tensor, if one is missing, has the wrong shape, or is in `table` with no use in the model.
void check_tensors(const ModelSpec& spec, const TensorTable& table, std::string TensorSpec::*naming);

}  // namespace caravan
