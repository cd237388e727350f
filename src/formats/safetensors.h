#pragma once

#include <memory>

#include "base/file.h"
#include "formats/tensor_source.h"

namespace caravan {

// The folder's model.safetensors, or the shards that its index names. Tensors keep the file's own names.
std::unique_ptr<TensorSource> open_safetensors(const Path& folder);

}  // namespace caravan
