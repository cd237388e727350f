#pragma once

#include <string_view>

#include "text/tokenizer_parts.h"

namespace caravan {

// GGUF does not store a byte-level tokenizer's stages, only a name for them in `tokenizer.ggml.pre`.
struct NamedPipeline {
  TextPipeline pipeline;
  bool ignore_merges = false;
  bool add_bos = false;  // unless the file says
};

// Throws, naming it, if the name is unknown.
NamedPipeline byte_level_pipeline(std::string_view name);

}  // namespace caravan
