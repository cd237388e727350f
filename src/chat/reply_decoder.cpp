#include "chat/reply_decoder.h"

#include <algorithm>
#include <utility>

namespace caravan {

ReplyDecoder::ReplyDecoder(Tokenizer tokenizer, ReplyStart start, std::vector<std::string> stops, ReplyExtras extras)
    : tokenizer_(std::move(tokenizer)),
      end_tokens_(std::move(extras.end_tokens)),
      strip_space_(start != ReplyStart::continuation && start != ReplyStart::header &&
                   tokenizer_.strips_leading_space()),
      reads_calls_(!extras.calls.names.empty() && start != ReplyStart::header),
      reasoning_tags_(extras.reasoning_tags),
      channels_(start == ReplyStart::header ? std::optional(ChannelStream(extras.calls.names)) : std::nullopt),
      calls_(std::move(extras.calls)),
      stops_(std::move(stops)) {
  end_tokens_.insert(end_tokens_.end(), tokenizer_.special().end.begin(), tokenizer_.special().end.end());
  if (start == ReplyStart::message || start == ReplyStart::reasoning)
    reasoning_.emplace(start == ReplyStart::reasoning, reasoning_tags_);
  if (extras.is_wrapped) response_.emplace();
}

Delta ReplyDecoder::push(Token token, bool last) {
  if (channels_) return filter_channels(*channels_, token, last);
  std::string_view bytes = visible_bytes(token);
  if (!bytes.empty() && std::exchange(strip_space_, false) && bytes.front() == ' ') bytes.remove_prefix(1);
  return filter(bytes, last);
}

Delta ReplyDecoder::flush() { return push(-1, true); }

bool ReplyDecoder::is_end(Token token) const { return std::ranges::find(end_tokens_, token) != end_tokens_.end(); }

std::string_view ReplyDecoder::visible_bytes(Token token) const {
  if (is_end(token)) return {};
  std::string_view piece = tokenizer_.piece(token);
  if (!tokenizer_.is_control(token)) return piece;
  // In some vocabularies the tags of reasoning and of calls are control tokens.
  if (piece == kOtherReasoningOpen) piece = kReasoningOpen;
  if (piece == kOtherReasoningClose) piece = kReasoningClose;
  return (reasoning_ && reasoning_->awaits(piece)) || (reads_calls_ && calls_.is_tag(piece)) ? piece : "";
}

Delta ReplyDecoder::filter(std::string_view bytes, bool last) {
  const std::string text = characters_.push(bytes, last);
  Delta delta = reasoning_ ? reasoning_->push(text, last) : Delta{.text = text};
  std::string content = std::exchange(delta.text, {});
  if (response_) content = response_->push(content, last);
  if (reads_calls_) {
    for (CallStream::Piece& piece : calls_.push(std::exchange(content, {}), last)) {
      auto* call = std::get_if<CallDelta>(&piece);
      // No stop string reaches across a call.
      delta.text += call ? stops_.push({}, true) : stops_.push(std::get<std::string>(piece), false);
      if (call && !stopped()) delta.calls.push_back(std::move(*call));
    }
  }
  delta.text += stops_.push(content, last);
  return delta;
}

Delta ReplyDecoder::filter_channels(ChannelStream& channels, Token token, bool last) {
  const std::string_view piece = tokenizer_.piece(token);
  const bool is_tag = std::ranges::count(kChannelTags, piece) > 0;
  Delta delta;
  channels.push(characters_.push(is_tag ? "" : visible_bytes(token), last || is_tag), delta);
  if (is_tag) channels.push_tag(piece, delta);
  delta.text = stops_.push(delta.text, last || !delta.calls.empty());
  if (stopped()) delta.calls.clear();
  return delta;
}

}  // namespace caravan
