#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/request.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace caravan {

// How a reply's bytes are to be read, which the prompt decides.
enum class ReplyStart {
  continuation,  // of raw text: taken as it is
  message,       // may open with reasoning
  reasoning,     // the template has opened the reasoning
};

struct Prompt {
  std::string text;
  std::vector<Token> ids;  // start with one BOS if the model expects it, whether or not `text` does
  ReplyStart reply_start = ReplyStart::continuation;
};

Prompt raw_prompt(const Tokenizer& tokenizer, const MarkedText& text);
Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Json& messages,
                   const Json& tools);
Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Conversation& conversation);

// Throws, with both counts, unless the prompt leaves room for a token of reply.
void check_fits(const Prompt& prompt, int context);

// For interactive chats alone. Drops the oldest turns if the reply would have too little room, and returns how many.
// The system prompt and the last turn stay, even if they do not fit.
int drop_oldest_turns(Conversation& conversation, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                      int context, std::optional<int> max_tokens);

}  // namespace caravan
