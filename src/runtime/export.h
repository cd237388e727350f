#pragma once

#include <cstdint>

#include "base/file.h"
#include "formats/gguf.h"
#include "model/mixes.h"
#include "runtime/model_files.h"

namespace caravan {

// Throws for what would stop export_gguf and shows before the weights are downloaded, and if `path` is a stored
// model of the Hugging Face cache or of Ollama.
void check_export(const ModelFiles& files, const Path& path);

// Writes a downloaded model as a standard GGUF file in `mix`, whole or not at all, and returns its size. Shows progress
// and warnings on standard error.
uint64_t export_gguf(ModelFiles& files, Mix mix, const Path& path, int threads);

}  // namespace caravan
