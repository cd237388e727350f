#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/prompt.h"
#include "chat/request.h"
#include "chat/text_streams.h"
#include "text/tokenizer.h"

namespace caravan {

// Turns one reply's tokens into reasoning and text, as they come.
class ReplyDecoder {
 public:
  ReplyDecoder(Tokenizer tokenizer, ReplyStart start, std::vector<std::string> stops);

  // `last` ends the reply, and releases what was held back.
  Delta push(Token token, bool last);
  // Ends the reply without another token.
  Delta flush();
  // Whether a stop string was met. Nothing comes after it.
  bool stopped() const { return stops_.stopped(); }
  // The one that was met; empty if none.
  const std::string& stop_string() const { return stops_.met(); }

 private:
  std::string_view visible_bytes(Token token) const;
  Delta filter(std::string_view bytes, bool last);

  Tokenizer tokenizer_;
  bool strip_space_;
  Utf8Stream characters_;
  std::optional<ReasoningStream> reasoning_;
  StopStream stops_;
};

}  // namespace caravan
