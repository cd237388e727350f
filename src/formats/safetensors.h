#pragma once

#include "formats/file_tensors.h"

namespace caravan {

void add_safetensors(const Path& path, FileTensors& tensors);

}  // namespace caravan
