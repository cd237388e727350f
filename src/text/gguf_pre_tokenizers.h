#pragma once

#include <optional>
#include <string_view>

#include "text/tokenizer_parts.h"

namespace caravan {

// GGUF does not store a byte-level tokenizer's stages, only a name for them in `tokenizer.ggml.pre`.
struct NamedPipeline {
  TextPipeline pipeline;
  bool ignore_merges = false;
  bool add_bos = false;  // unless the file says
};

// Throws, naming it, if the name is unknown. `composes` says whether text is put in NFC, where the name is not to
// decide.
NamedPipeline byte_level_pipeline(std::string_view name, std::optional<bool> composes = std::nullopt);

// A name whose stages make the same words as `pipeline`, NFC aside; if possible, one that agrees on `ignore_merges`.
std::optional<std::string_view> name_of_pipeline(const TextPipeline& pipeline, bool ignore_merges);

}  // namespace caravan
