#include "chat/reply_decoder.h"

#include <algorithm>
#include <utility>

namespace caravan {

ReplyDecoder::ReplyDecoder(Tokenizer tokenizer, ReplyStart start, std::vector<std::string> stops)
    : tokenizer_(std::move(tokenizer)),
      strip_space_(start != ReplyStart::continuation && tokenizer_.strips_leading_space()),
      stops_(std::move(stops)) {
  if (start != ReplyStart::continuation) reasoning_.emplace(start == ReplyStart::reasoning);
}

Delta ReplyDecoder::push(Token token, bool last) {
  std::string_view bytes = visible_bytes(token);
  if (!bytes.empty() && std::exchange(strip_space_, false) && bytes.front() == ' ') bytes.remove_prefix(1);
  return filter(bytes, last);
}

Delta ReplyDecoder::flush() { return filter({}, true); }

std::string_view ReplyDecoder::visible_bytes(Token token) const {
  const std::vector<Token>& end = tokenizer_.special().end;
  if (std::find(end.begin(), end.end(), token) != end.end()) return {};
  const std::string_view piece = tokenizer_.piece(token);
  // In some vocabularies the reasoning tags are control tokens.
  if (tokenizer_.is_control(token) && !(reasoning_ && reasoning_->awaits(piece))) return {};
  return piece;
}

Delta ReplyDecoder::filter(std::string_view bytes, bool last) {
  const std::string text = characters_.push(bytes, last);
  Delta delta = reasoning_ ? reasoning_->push(text, last) : Delta{.text = text};
  delta.text = stops_.push(delta.text, last);
  return delta;
}

}  // namespace caravan
