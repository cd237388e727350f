#pragma once

#include <cstddef>
#include <span>

#include "quant/types.h"

namespace caravan {

// Whether every value is finite and, unless the type is F32 or BF16, within the range of half precision.
bool can_hold(WeightType type, std::span<const float> values);

// Writes `values`, a whole number of blocks, in the file's layout. Takes the float types, Q8_0, Q4_0, Q5_0, Q5_1, Q4_K,
// Q5_K and Q6_K; a quantized type must be able to hold the values. Every processor writes the same bytes.
// `importance`, if given, says for each value how many times its squared error counts, from 1 to 1000.
void encode(WeightType type, std::span<const float> values, std::byte* blocks, const float* importance = nullptr);

}  // namespace caravan
