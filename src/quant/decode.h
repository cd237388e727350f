#pragma once

#include <cstddef>
#include <span>

#include "quant/types.h"

namespace caravan {

// Fills `values`, a whole number of blocks, from `blocks` in the file's layout.
void decode(WeightType type, const std::byte* blocks, std::span<float> values);

}  // namespace caravan
