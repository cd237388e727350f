#pragma once

#include <memory>

#include "formats/tensor_source.h"
#include "model/spec.h"

namespace caravan {

// Shows the text model's tensors in the one arrangement that model/tensors.h describes, under the file's own kind of
// names: experts are stacked however they were stored, and a vision tower is left out.
std::unique_ptr<TensorSource> arranged(std::unique_ptr<TensorSource> source, const ModelSpec& spec);

}  // namespace caravan
