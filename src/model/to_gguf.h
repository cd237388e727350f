#pragma once

#include <memory>

#include "formats/gguf.h"
#include "model/spec.h"

namespace caravan {

// general.architecture and the keys under its name, from which spec_from_gguf makes the same spec again.
Metadata gguf_keys(const ModelSpec& spec);

// Adds the tensors in which GGUF keeps RoPE's divisors, unless `source` has them.
std::unique_ptr<TensorSource> with_rope_tensors(std::unique_ptr<TensorSource> source, const ModelSpec& spec);

}  // namespace caravan
