#pragma once

#include <memory>

#include "formats/file_tensors.h"

namespace caravan {

// Safetensors keeps MXFP4 as two tensors of bytes, NAME_blocks and NAME_scales. Shows each such pair as NAME.
std::unique_ptr<TensorSource> with_mxfp4_joined(std::unique_ptr<FileTensors> files);

}  // namespace caravan
