#include "chat/text_streams.h"

#include <algorithm>

namespace caravan {
namespace {

constexpr size_t kNone = std::string::npos;

std::string take(std::string& text, size_t count) {
  std::string head = text.substr(0, count);
  text.erase(0, count);
  return head;
}

struct CharacterStart {
  size_t length;  // of the well-formed bytes, and at least 1
  size_t needed;  // for a whole character; 0 if the first byte starts none
};

// Follows the Unicode standard's table of well-formed byte sequences.
CharacterStart scan_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {1, 0};
  const size_t needed = 2 + static_cast<size_t>(lead >= 0xE0) + static_cast<size_t>(lead >= 0xF0);
  unsigned low = 0x80;
  unsigned high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  size_t length = 1;
  for (; length < std::min(needed, bytes.size()); ++length) {
    const auto byte = static_cast<unsigned char>(bytes[length]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xBF;
  }
  return {length, needed};
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

size_t partial_match(std::string_view text, std::string_view target) {
  size_t length = std::min(text.size(), target.size());
  while (!text.ends_with(target.substr(0, length))) --length;
  return length;
}

std::string Utf8Stream::push(std::string_view bytes, bool last) {
  held_ += bytes;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const auto [length, needed] = scan_character(rest);
    if (length < needed && length == rest.size() && !last) break;
    text += length == needed ? rest.substr(0, length) : "\uFFFD";
    rest.remove_prefix(length);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string StopStream::push(std::string_view text, bool last) {
  if (stopped()) return {};
  held_ += text;
  std::pair first_match = {kNone, kNone};  // its end and its start
  size_t undecided = 0;
  for (const std::string& stop : stops_) {
    const size_t found = held_.find(stop);
    if (found != kNone) first_match = std::min(first_match, {found + stop.size(), found});
    if (!last) undecided = std::max(undecided, partial_match(held_, stop));
  }
  const auto [end, start] = first_match;
  if (start != kNone) met_ = held_.substr(start, end - start);
  return take(held_, stopped() ? start : held_.size() - undecided);
}

Delta ReasoningStream::push(std::string_view text, bool last) {
  held_ += text;
  Delta delta;
  if (state_ == State::start) read_start(last);
  if (state_ == State::before_reasoning) skip_white_space(State::reasoning);
  if (state_ == State::reasoning) delta.reasoning = read_reasoning(last);
  if (state_ == State::before_content) skip_white_space(State::content);
  if (state_ == State::content) delta.text = take(held_, kNone);
  return delta;
}

bool ReasoningStream::awaits(std::string_view text) const {
  if (state_ == State::start) return text == tags_.open_token() || (opened_ && text == tags_.close);
  return (state_ == State::before_reasoning || state_ == State::reasoning) && text == tags_.close;
}

ReasoningStream::Phase ReasoningStream::phase() const {
  if (state_ == State::start && !opened_) return Phase::undecided;
  if (state_ == State::before_content) return Phase::after_reasoning;
  return state_ == State::content ? Phase::content : Phase::reasoning;
}

std::string_view ReasoningStream::rest_of_close() const {
  return tags_.close.substr(partial_match(held_, tags_.close));
}

// Models often write the opening tag even when the template already has.
void ReasoningStream::read_start(bool last) {
  const size_t start = std::min(held_.find_first_not_of(kWhiteSpace), held_.size());
  const std::string_view rest = std::string_view(held_).substr(start);
  const bool is_cut_off = last && rest.starts_with(tags_.open_token()) && tags_.open.starts_with(rest);
  if (rest.starts_with(tags_.open) || is_cut_off) {
    held_.erase(0, start + tags_.open.size());
    state_ = State::before_reasoning;
  } else if (last || !tags_.open.starts_with(rest)) {
    state_ = opened_ ? State::before_reasoning : State::content;
  }
}

std::string ReasoningStream::read_reasoning(bool last) {
  const size_t call = tags_.call_open.empty() ? kNone : held_.find(tags_.call_open);
  const size_t close = std::min(held_.find(tags_.close), call);
  const size_t undecided = std::max(partial_match(held_, tags_.close), partial_match(held_, tags_.call_open));
  const size_t end = close != kNone || last ? close : held_.size() - undecided;
  std::string reasoning = take(held_, std::string_view(held_).substr(0, end).find_last_not_of(kWhiteSpace) + 1);
  if (close != kNone) {
    held_.erase(0, close - reasoning.size() + (close == call ? 0 : tags_.close.size()));
    state_ = State::before_content;
  }
  return reasoning;
}

void ReasoningStream::skip_white_space(State next) {
  held_.erase(0, held_.find_first_not_of(kWhiteSpace));
  if (!held_.empty()) state_ = next;
}

std::string ResponseStream::push(std::string_view text, bool last) {
  constexpr std::string_view kOpen = "<response>";
  constexpr std::string_view kClose = "</response>";
  held_ += text;
  if (state_ == State::start) {
    if (held_.starts_with(kOpen)) {
      held_.erase(0, kOpen.size());
      state_ = State::inside;
    } else if (last || !kOpen.starts_with(held_)) {
      state_ = State::outside;
    } else {
      return {};
    }
  }
  if (state_ == State::inside) {
    const size_t close = held_.find(kClose);
    if (close == kNone) return take(held_, held_.size() - (last ? 0 : partial_match(held_, kClose)));
    held_.erase(close, kClose.size());
    state_ = State::outside;
  }
  return take(held_, kNone);
}

}  // namespace caravan
