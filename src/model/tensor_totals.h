#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "formats/tensor_source.h"

namespace caravan {

uint64_t stored_bytes(const TensorTable& tensors);
uint64_t parameter_count(const TensorTable& tensors);
// Largest first.
std::vector<std::pair<WeightType, uint64_t>> bytes_by_type(const TensorTable& tensors);
// That of the most bytes. There must be a tensor.
inline WeightType main_type(const TensorTable& tensors) { return bytes_by_type(tensors).front().first; }

}  // namespace caravan
