#include "chat/argument_readers.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "chat/call_syntax.h"
#include "chat/text_streams.h"
#include "text/grammar/subschema.h"

namespace caravan {
namespace {

using namespace grammar;

bool is_among(char byte, std::string_view bytes) { return bytes.find(byte) != std::string_view::npos; }

// Bytes beyond ASCII pass as they are, so a character may come in parts.
std::string escaped(std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\n\r\t", kLetters = "\"\\nrt";
  std::string json;
  for (const char byte : text) {
    if (is_among(byte, kSpecial)) {
      json += {'\\', kLetters[kSpecial.find(byte)]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
  return json;
}

// Those of a value that starts with `byte`, strings aside.
Types types_starting_with(char byte) {
  if (byte == '{') return kObject;
  if (byte == '[') return kArray;
  if (is_among(byte, "-0123456789")) return kNumber;
  if (is_among(byte, "tTfF")) return kBoolean;
  return is_among(byte, "nN") ? kNull : 0;
}

// The JSON value of one of `types` that `text` spells, or else `text` as a string. Templates print Python's words.
std::string typed_value(std::string_view text, Types types) {
  std::string_view json = trimmed(text);
  if (json == "True") json = "true";
  if (json == "False") json = "false";
  if (json == "None") json = "null";
  // The parser takes a zero byte for the end of its input.
  bool fits = !json.empty() && (types_starting_with(json.front()) & types) != 0 && !is_among('\0', json);
  try {
    if (fits) fits = !parse_json(json, "an argument").is_number_float() || (types & kFraction) != 0;
  } catch (const Error&) {
    fits = false;
  }
  return fits ? std::string(json) : '"' + escaped(text) + '"';
}

// Moves all but the last `kept` bytes of a string from `held` to `json`.
void release(std::string& held, size_t kept, std::string& json) {
  json += escaped(std::string_view(held).substr(0, held.size() - kept));
  held.erase(0, held.size() - kept);
}

}  // namespace

ArgumentStep XmlArguments::push(char byte, std::string& json) {
  if (state_ == State::tag) return read_tag(byte, json);
  if (state_ == State::key) {
    read_key(byte, json);
    return ArgumentStep::inside;
  }
  if (state_ == State::after_key) {
    state_ = State::before_value;
    if (byte == '\n') return ArgumentStep::inside;
  }
  if (state_ == State::before_value) {
    const bool is_string = (value_types_ & kString) != 0 && (value_types_ & types_starting_with(byte)) == 0;
    state_ = is_string ? State::string : State::other_value;
    if (is_string) json += '"';
  }
  read_value(byte, json);
  return ArgumentStep::inside;
}

ArgumentStep XmlArguments::read_tag(char byte, std::string& json) {
  if (held_.empty() && is_among(byte, kWhiteSpace)) return ArgumentStep::inside;
  held_ += byte;
  if (held_ == kFunctionClose) {
    json += '}';
    return ArgumentStep::last_byte;
  }
  if (held_ == kParameterOpen) {
    held_.clear();
    state_ = State::key;
  }
  const bool fits = kParameterOpen.starts_with(held_) || kFunctionClose.starts_with(held_);
  return fits ? ArgumentStep::inside : ArgumentStep::malformed;
}

void XmlArguments::read_key(char byte, std::string& json) {
  if (byte != '>') return held_.push_back(byte);
  json += fmt::format(R"({}"{}":)", std::exchange(has_member_, true) ? "," : "", escaped(held_));
  value_types_ = types_.of(std::exchange(held_, {}));
  state_ = State::after_key;
}

void XmlArguments::read_value(char byte, std::string& json) {
  static const std::string closing_line = fmt::format("\n{}", kParameterClose);
  const bool may_be_string = (value_types_ & kString) != 0;
  held_ += byte;
  if (!may_be_string && is_among(held_.front(), "{[") && !std::exchange(escaped_, false)) {
    escaped_ = quoted_ && byte == '\\';
    quoted_ = quoted_ != (byte == '"');
  }
  const size_t closing = std::max(partial_match(held_, closing_line), partial_match(held_, kParameterClose));
  if (state_ == State::string) release(held_, closing, json);
  if (quoted_ || !held_.ends_with(kParameterClose)) return;
  held_.resize(held_.size() - closing);
  json += state_ == State::string ? "\"" : typed_value(held_, may_be_string ? value_types_ : kAnyType);
  held_.clear();
  state_ = State::tag;
}

ArgumentStep GemmaArguments::push(char byte, std::string& json) {
  if (!advance(byte, json)) return ArgumentStep::malformed;
  return closers_.empty() ? ArgumentStep::last_byte : ArgumentStep::inside;
}

bool GemmaArguments::advance(char byte, std::string& json) {
  const bool is_space = is_among(byte, kWhiteSpace);
  switch (state_) {
    case State::before_item: return is_space || start_item(byte, json);
    case State::before_value: return is_space || start_value(byte, json);
    case State::after_value: return is_space || end_value(byte, json);
    case State::key:
      json += byte == ':' ? "\":" : escaped({&byte, 1});
      if (byte == ':') state_ = State::before_value;
      return true;
    case State::before_colon:
      if (byte != ':') return is_space;
      json += byte;
      state_ = State::before_value;
      return true;
    case State::quote:
      held_ += byte;
      if (held_ != kGemmaQuote) return kGemmaQuote.starts_with(held_);
      held_.clear();
      json += '"';
      state_ = State::string;
      return true;
    case State::string:
      held_ += byte;
      release(held_, partial_match(held_, kGemmaQuote), json);
      if (held_ != kGemmaQuote) return true;
      held_.clear();
      json += '"';
      state_ = std::exchange(is_key_, false) ? State::before_colon : State::after_value;
      return true;
    case State::word:
      if (!is_among(byte, ",]}<")) {
        held_ += byte;
        return true;
      }
      json += typed_value(std::exchange(held_, {}), kAnyType);
      return end_value(byte, json);
  }
  return false;
}

bool GemmaArguments::start_item(char byte, std::string& json) {
  if (byte == closers_.back()) return end_value(byte, json);
  if (std::exchange(owes_comma_, false)) json += ',';
  if (closers_.back() == ']') return start_value(byte, json);
  is_key_ = byte == kGemmaQuote.front();
  state_ = is_key_ ? State::quote : State::key;
  if (!is_key_) json += '"';
  return advance(byte, json);
}

bool GemmaArguments::start_value(char byte, std::string& json) {
  if (byte != '{' && byte != '[') {
    state_ = byte == kGemmaQuote.front() ? State::quote : State::word;
    return advance(byte, json);
  }
  json += byte;
  closers_ += byte == '{' ? '}' : ']';
  state_ = State::before_item;
  return true;
}

bool GemmaArguments::end_value(char byte, std::string& json) {
  owes_comma_ = byte == ',';
  state_ = owes_comma_ ? State::before_item : State::after_value;
  if (byte != closers_.back()) return owes_comma_;
  json += byte;
  closers_.pop_back();
  return true;
}

}  // namespace caravan
