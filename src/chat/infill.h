#pragma once

#include "chat/prompt.h"
#include "chat/request.h"
#include "text/tokenizer.h"

namespace caravan {

// Whether the vocabulary has tokens for filling in the middle.
bool can_infill(const Tokenizer& tokenizer);
// Throws if it has none. Both texts stay text.
Prompt infill_prompt(const Tokenizer& tokenizer, const Infill& infill);

}  // namespace caravan
