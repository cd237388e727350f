#pragma once

#include <initializer_list>

#include "base/file.h"

namespace caravan {

enum class Format { unknown, gguf, safetensors, zip, pickle, llama2c };

// By the file's first bytes. PyTorch writes ZIP archives and pickles.
Format format_of(const File& file);

// Throws, saying what the file is instead, unless it has one of the `wanted` formats.
Format check_signature(const File& file, std::initializer_list<Format> wanted);

}  // namespace caravan
