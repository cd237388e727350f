#pragma once

#include "text/tokenizer_parts.h"

namespace caravan {

// Whether two pipelines turn a fixed, varied set of texts into the same words. Files spell one split in many ways
// (other stages, other patterns), so the stages are compared by what they do. No vocabulary takes part.
bool make_same_words(const TextPipeline& first, const TextPipeline& second);

bool composes_accents(const TextPipeline& pipeline);

}  // namespace caravan
