#pragma once

#include <memory>

#include "formats/tensor_source.h"

namespace caravan {

// Shows tensors in the types that `wanted` gives them, converting rows as they are read.
std::unique_ptr<TensorSource> converted(std::unique_ptr<TensorSource> source, TensorTable wanted);

}  // namespace caravan
