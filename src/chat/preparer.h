#pragma once

#include <memory>
#include <optional>

#include "chat/prompt.h"
#include "chat/reply_decoder.h"
#include "chat/request.h"

namespace caravan {

class TokenIndex;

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
  const std::optional<ChatTemplate>& chat_template() const { return chat_template_; }
  // Whatever its length.
  Prompt prompt(const Request& request) const;
  // Throws if the request is invalid, and ContextExceeded if its prompt does not fit.
  PreparedRequest prepare(const Request& request, int context) const;

 private:
  struct Index;

  Prompt make_prompt(const Request& request, std::optional<int> context) const;
  const std::shared_ptr<const TokenIndex>& token_index() const;

  Tokenizer tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::shared_ptr<Index> index_;  // filled by the first request with a constraint
};

}  // namespace caravan
