#pragma once

#include "base/file.h"

namespace caravan {

enum class Format { gguf, safetensors };

// Throws, saying what the file is instead, unless its first bytes are those of `format`.
void check_signature(const File& file, Format format);

}  // namespace caravan
