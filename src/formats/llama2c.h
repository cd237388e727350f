#pragma once

#include <string_view>

#include "formats/pytorch.h"

namespace caravan {

// The oldest of llama2.c's .bin formats has no magic number, so this goes by whether its sizes make sense.
bool starts_like_llama2c(std::string_view start);

// Adds the tensors of a .bin file, and returns its sizes, under the names that the .pt file it came from gave them.
ModelArguments add_llama2c_export(const Path& path, FileTensors& tensors, ExtentChecks checks);

}  // namespace caravan
