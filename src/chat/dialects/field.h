#pragma once

#include <climits>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/token.h"
#include "chat/dialects/json_text.h"

namespace caravan::dialects {

// One field of a request is at fault. The message names it too.
class BadField : public Error {
 public:
  BadField(std::string path, const std::string& message) : Error(message), path_(std::move(path)) {}
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// A place in a request's JSON, which must outlive it. Null counts as absent. A reader throws BadField for another
// type, and for an absent value unless it has a fallback.
class Field {
 public:
  explicit Field(const Json& body) : Field(&body, {}) {}
  // Adds to `asked` the name of each member of the body that is looked up.
  Field(const Json& body, std::vector<std::string>& asked) : Field(body) { asked_ = &asked; }

  explicit operator bool() const { return value_ != nullptr; }
  // The members of what is absent are absent.
  Field operator[](std::string_view key) const;
  const Field& required() const;
  // For a field that goes by two names.
  Field otherwise(const Field& other) const { return *this ? *this : other; }

  bool is_string() const;
  bool is_number() const;
  bool is_flag() const;
  bool is_array() const;
  bool is_object() const;
  // Absent, false, or an empty string, array or object.
  bool is_blank() const;

  const std::string& string() const;
  const std::string& string_within(size_t most_bytes) const;
  std::string string_or(std::string_view fallback = {}) const;
  // A string that must be among `words`.
  const std::string& one_of(std::initializer_list<std::string_view> words) const;
  bool flag_or(bool fallback) const;
  double number(double low, double high) const;
  int integer(int low, int high = INT_MAX) const;
  // Any integer, modulo 2^64.
  uint64_t bits() const;
  // These three take what is absent for empty.
  std::vector<Token> ids() const;
  std::vector<Field> items(size_t most = SIZE_MAX) const;
  std::vector<std::pair<std::string, Field>> members(size_t most) const;
  // Absent if the array is empty.
  Field first() const;

  // Throws unless it is an object.
  const Field& as_object() const;
  JsonText json() const;
  std::shared_ptr<const Json> copy() const;

  const std::string& path() const { return path_; }
  // Throws "PATH `complaint`".
  [[noreturn]] void refuse(std::string_view complaint) const;
  // Throws "PATH must be `wanted`, not VALUE".
  [[noreturn]] void expect(std::string_view wanted) const;

 private:
  Field(const Json* value, std::string path);
  Field item(size_t index) const;
  Field member(std::string_view key, const Json* value) const;
  bool is_integer(double low, double high) const;

  const Json* value_;
  std::string path_;
  std::vector<std::string>* asked_ = nullptr;
};

// Throws unless it is an object of at most kMostJsonValues values.
std::shared_ptr<const Json> parse_body(std::string_view body, std::string_view name = "the body");
std::shared_ptr<const Json> to_tree(const JsonText& value);
// Empty unless `text` is a whole JSON object.
std::optional<JsonText> object_in(std::string_view text);

}  // namespace caravan::dialects
