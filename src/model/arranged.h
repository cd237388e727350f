#pragma once

#include <memory>

#include "formats/tensor_source.h"
#include "model/spec.h"

namespace caravan {

// What a tensor of a checkpoint with towers is called in the text model alone. Empty if it is no part of that.
std::string text_model_name(const std::string& name);

// Shows the text model's tensors in the one arrangement that model/tensors.h describes, under the file's own kind of
// names: experts are stacked however they were stored, merged tensors are taken apart, and what is never read
// is left out.
std::unique_ptr<TensorSource> arranged(std::unique_ptr<TensorSource> source, const ModelSpec& spec);

}  // namespace caravan
