#pragma once

#include <memory>

#include "formats/tensor_source.h"
#include "model/spec.h"

namespace caravan {

// For a Hugging Face model in whose experts the outputs of gate and up alternate, as do their biases, and whose
// experts' matrices are transposed unless they are quantized. Shows them, and the router, as model/tensors.h describes.
std::unique_ptr<TensorSource> with_experts_apart(std::unique_ptr<TensorSource> source, const ModelSpec& spec);

}  // namespace caravan
