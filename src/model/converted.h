#pragma once

#include <memory>

#include "formats/tensor_source.h"

namespace caravan {

// Which tensors are searched for weights that are not finite.
enum class Checked { converted, all };

// Shows tensors in the types that `wanted` gives them, converting rows as they are read. Reading throws, naming the
// tensor, at a checked weight that its new type cannot hold.
std::unique_ptr<TensorSource> converted(std::unique_ptr<TensorSource> source, TensorTable wanted,
                                        Checked checked = Checked::converted);

}  // namespace caravan
