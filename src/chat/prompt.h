#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "chat/request.h"
#include "chat/text_streams.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace caravan {

// The prompt leaves no room in the context. The message has both counts.
class ContextExceeded : public Error {
 public:
  using Error::Error;
};

// How a reply's bytes are to be read, which the prompt decides.
enum class ReplyStart {
  continuation,  // of raw text: taken as it is
  message,       // may open with reasoning
  answer,        // a message that is content from its first byte
  reasoning,     // the template has opened the reasoning
  header,        // of the first of several messages, in gpt-oss's format
};

struct Prompt {
  std::string text;
  std::vector<Token> ids;  // start with one BOS if the model expects it, whether or not `text` does
  ReplyStart reply_start = ReplyStart::continuation;
  bool may_think = false;       // the model is of a kind that opens its reply with reasoning
  bool wraps_response = false;  // the prompt asks for the content in <response> tags
  std::string continued;        // the content that the reply goes on from
  std::vector<Token> more_end_tokens;
  ReasoningTags reasoning_tags;
};

// Whether a model with this chat template can reason before it answers.
bool template_thinks(std::string_view source);
// The last token with these bytes, which is the added one if there are several.
std::optional<Token> find_token(const Tokenizer& tokenizer, std::string_view piece);

// With a `context`, these call `check_may_fit` first.
Prompt raw_prompt(const Tokenizer& tokenizer, const MarkedText& text, std::optional<int> context = {});
Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Chat& chat,
                   std::optional<int> context = {});
Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Conversation& conversation,
                   std::optional<int> context = {});
// As transformers renders it, even if that leaves tools or calls out.
Prompt chat_prompt(const Tokenizer& tokenizer, const ChatTemplate& chat_template, const Json& messages,
                   const Json& tools);

// Throws ContextExceeded if the start of a very long text is already too much, to spare tokenizing the rest.
void check_may_fit(const Tokenizer& tokenizer, std::string_view text, int context);
// Throws ContextExceeded, with both counts, unless the prompt leaves room for a token of reply.
void check_fits(const Prompt& prompt, int context);

// For interactive chats alone. Drops the oldest turns if the reply would have too little room, and returns how many.
// The system prompt and the last turn stay, even if they do not fit.
int drop_oldest_turns(Conversation& conversation, const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                      int context, std::optional<int> max_tokens);

// With all of it marked as the caller's, so that no control token is matched in it.
MarkedText as_plain_text(std::string text);
// A user's text, in which no control token is matched.
std::vector<Token> encode_plain(const Tokenizer& tokenizer, const std::string& text);
// The same for text that follows other text, so without the space that SentencePiece puts at a start.
std::vector<Token> encode_mid_text(const Tokenizer& tokenizer, const std::string& text);

}  // namespace caravan
