#include "chat/dialects/json_text.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "text/unicode.h"

namespace caravan::dialects {

JsonText::JsonText(std::nullptr_t) : text_("null") {}
JsonText::JsonText(bool value) : text_(value ? "true" : "false") {}
JsonText::JsonText(float value) : text_(std::isfinite(value) ? fmt::format("{}", value) : "null") {}
JsonText::JsonText(double value) : text_(std::isfinite(value) ? fmt::format("{}", value) : "null") {}
JsonText::JsonText(const std::string& value) : JsonText(std::string_view(value)) {}
JsonText::JsonText(const char* value) : JsonText(std::string_view(value)) {}

JsonText::JsonText(std::string_view value) : text_("\"") {
  text_.reserve(value.size() + 2);
  while (!value.empty()) {
    const auto [code, size] = unicode::first_character(value);
    if (code == unicode::Character::kStray) {
      unicode::append_character(text_, 0xFFFD);
    } else if (code == '\n') {
      text_ += "\\n";
    } else if (code < 0x20 || code == 0x85 || code == 0x2028 || code == 0x2029) {
      // Python's clients end a line of a stream at the last three too.
      text_ += fmt::format("\\u{:04x}", static_cast<unsigned>(code));
    } else {
      if (code == '"' || code == '\\') text_ += '\\';
      text_ += value.substr(0, size);
    }
    value.remove_prefix(size);
  }
  text_ += '"';
}

JsonText JsonText::verbatim(std::string text) {
  JsonText value;
  value.text_ = std::move(text);
  return value;
}

JsonText& JsonText::set(std::string_view key, const JsonText& value) {
  return append(JsonText(key).text_ + ":", value);
}

JsonText& JsonText::push(const JsonText& value) { return append({}, value); }

JsonText& JsonText::append(std::string_view label, const JsonText& value) {
  const char bracket = text_.back();
  if (empty()) {
    text_.pop_back();
  } else {
    text_.back() = ',';
  }
  // Room for what follows a large value too, so that it is not moved again.
  if (value.text_.size() > text_.size()) text_.reserve(text_.size() + value.text_.size() + value.text_.size() / 8);
  text_.append(label).append(value.text_).push_back(bracket);
  return *this;
}

JsonText object(std::initializer_list<JsonMember> members) {
  JsonText result = JsonText::verbatim("{}");
  for (const auto& [key, value] : members) result.set(key, value);
  return result;
}

JsonText array(std::initializer_list<JsonText> items) {
  JsonText result = JsonText::verbatim("[]");
  for (const JsonText& item : items) result.push(item);
  return result;
}

}  // namespace caravan::dialects
