#pragma once

#include "text/chat_template.h"
#include "text/chat_template_messages.h"

namespace caravan::conversation {

// What some of Gemma 4's templates end the prompt with when the model is not to think.
inline constexpr std::string_view kEmptyThought = "<|channel>thought\n<channel|>";

// Gemma 4's and gpt-oss's templates print a turn with calls otherwise than their models write it, so that it would be
// read again instead of coming from the cache. This mends those turns in `prompt`. `messages` are the caller's, with
// string content, and `skips_thought` says that the model's turns began after kEmptyThought.
MarkedText with_calls_as_written(MarkedText prompt, const Messages& messages, ToolFormat format, bool skips_thought);

}  // namespace caravan::conversation
