#pragma once

#include <memory>
#include <optional>

#include "base/error.h"
#include "chat/prompt.h"
#include "chat/reply_decoder.h"
#include "chat/request.h"

namespace caravan {

// The prompt leaves no room in the context. The message has both counts.
class ContextExceeded : public Error {
 public:
  using Error::Error;
};

// A request with all the slow work done that needs no weights.
struct PreparedRequest {
  Generation generation;
  ReplyDecoder decoder;
  double seconds = 0;  // that this took
};

// Renders, tokenizes and compiles requests for one model. Safe from several threads.
class Preparer {
 public:
  Preparer(Tokenizer tokenizer, std::optional<ChatTemplate> chat_template);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool has_chat_template() const { return chat_template_.has_value(); }
  // Whatever its length.
  Prompt prompt(const Request& request) const;
  // Throws if the request is invalid, and ContextExceeded if its prompt does not fit.
  PreparedRequest prepare(const Request& request, int context) const;

 private:
  Tokenizer tokenizer_;
  std::optional<ChatTemplate> chat_template_;
};

}  // namespace caravan
