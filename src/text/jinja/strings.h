#pragma once

#include "text/jinja/value.h"

// Python's string algorithms, on marked text. Offsets are in bytes.
namespace caravan::jinja {

constexpr size_t kNotFound = std::string_view::npos;

enum class Side : uint8_t { kLeft, kRight, kBoth };
enum class Case : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       // str.title: a word starts after any character without case
  kTitleWords,  // Jinja's filter: a word starts after a space, a hyphen or an opening bracket
};

MarkedText substring(const MarkedText& source, size_t begin, size_t end);
// Where a string's character number `index` starts; its size if there is none.
size_t byte_offset(const Value& string, size_t index);
size_t find_first(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last(std::string_view text, std::string_view needle);

// Null `characters` or `separator` means white space. A negative `most` means no limit.
MarkedText strip(const MarkedText& source, const Value* characters, Side side);
Value split(const MarkedText& source, const Value* separator, int64_t most, Side from);
Value split_lines(const MarkedText& source, bool keep_ends);
MarkedText replace(const MarkedText& source, std::string_view old, const MarkedText& replacement, int64_t most);
MarkedText change_case(const MarkedText& source, Case wanted);
MarkedText pad(const MarkedText& source, const MarkedText& fill, int64_t before, int64_t after);
// A safe string is returned as it is.
Value escape_html(const Value& string);

}  // namespace caravan::jinja
