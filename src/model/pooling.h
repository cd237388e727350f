#pragma once

#include <optional>
#include <string_view>

#include "base/file.h"
#include "formats/gguf.h"
#include "model/spec.h"

// How a model says that its hidden rows become an embedding.

namespace caravan {

// From sentence-transformers' modules.json. Empty if the folder does not say. Throws for a module or a way of pooling
// that Caravan would not apply.
std::optional<Pooling> pooling_of_folder(const Path& folder);
// The mean, if the file does not say.
Pooling pooling_of_gguf(const Metadata& metadata);
// `keys` already name the architecture.
void write_pooling(const ModelSpec& spec, Metadata& keys);

std::string_view name_of(Pooling pooling);
// For people: "the first token".
std::string_view pooling_text(Pooling pooling);

// A decoder that pools one token was trained for that, and has no output matrix of use.
inline bool only_embeds(const ModelSpec& spec) { return spec.is_encoder || spec.pooling != Pooling::mean; }
// Throws, saying what to do instead, if the model only embeds.
void check_can_write(const ModelSpec& spec);

[[noreturn]] void refuse_to_write();
[[noreturn]] void refuse_reranker();

}  // namespace caravan
