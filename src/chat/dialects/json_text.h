#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::dialects {

// A JSON value as one line of text, which only grows. An answer with many scores or vectors takes several times less
// memory so than as a tree, and its writer needs no heavy header.
class JsonText {
 public:
  JsonText(std::nullptr_t = nullptr);
  JsonText(bool value);
  // What is not finite becomes null.
  JsonText(float value);
  JsonText(double value);
  // Invalid UTF-8 becomes U+FFFD.
  JsonText(std::string_view value);
  JsonText(const std::string& value);
  JsonText(const char* value);
  template <std::integral T>
  JsonText(T value) : text_(std::to_string(value)) {}
  template <class T>
  JsonText(const std::optional<T>& value) : JsonText(value ? JsonText(*value) : JsonText()) {}
  template <class T>
  JsonText(const std::vector<T>& values) : text_("[]") {
    for (const T& value : values) push(value);
  }

  // `text` must be valid, and one line.
  static JsonText verbatim(std::string text);

  // For an object that lacks `key`.
  JsonText& set(std::string_view key, const JsonText& value);
  // For an array.
  JsonText& push(const JsonText& value);
  // For an array or an object.
  bool empty() const { return text_.size() == 2; }
  const std::string& text() const { return text_; }

 private:
  JsonText& append(std::string_view label, const JsonText& value);

  std::string text_;
};

struct JsonMember {
  std::string_view key;
  JsonText value;
};

JsonText object(std::initializer_list<JsonMember> members = {});
JsonText array(std::initializer_list<JsonText> items = {});

}  // namespace caravan::dialects
