#pragma once

#include <cstddef>
#include <span>

#include "quant/types.h"

namespace caravan {

// Writes `values`, a whole number of blocks, in the file's layout. Takes the float types, Q8_0 and Q4_0.
// A block that holds a value which is not finite, or too large, gets a scale that is not finite.
void encode(WeightType type, std::span<const float> values, std::byte* blocks);

}  // namespace caravan
