#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/tensor_source.h"
#include "model/spec.h"

namespace caravan {

std::vector<float> read_floats(const TensorSource& source, const std::string& name);

// Whether a Hugging Face model holds both an embedding and an output matrix, and they differ.
bool has_distinct_output(const TensorSource& source);

// Shows a Hugging Face model's tensors in GGUF's names and order of rows. Checks them against `spec`.
std::unique_ptr<TensorSource> in_gguf_conventions(std::unique_ptr<TensorSource> source, const ModelSpec& spec);

}  // namespace caravan
