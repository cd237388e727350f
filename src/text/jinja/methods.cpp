// The methods of Python's strings, dicts and lists.

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

Value count_value(size_t count) { return Value::integer(static_cast<int64_t>(count)); }

// The bytes between a search's optional start and end, its second and third arguments.
struct Window {
  size_t offset;
  std::string_view text;
};

Window search_window(const Value& self, const Arguments& arguments) {
  const size_t begin = byte_offset(self, clamp_bound(arguments.integer_or(1, 0), self.length()));
  const size_t end = byte_offset(self, clamp_bound(arguments.integer_or(2, INT64_MAX), self.length()));
  return {begin, std::string_view(self.bytes()).substr(begin, std::max(begin, end) - begin)};
}

template <Side side>
Value has_affix(const Value& self, const Arguments& arguments) {
  const std::string_view text = search_window(self, arguments).text;
  const Value& wanted = arguments.required(0);
  for (const Value& affix : wanted.is(Kind::kTuple) ? std::span(wanted.items()) : std::span(&wanted, 1)) {
    spend_on_bytes(affix.bytes().size());
    if (side == Side::kLeft ? text.starts_with(affix.bytes()) : text.ends_with(affix.bytes())) {
      return Value::boolean(true);
    }
  }
  return Value::boolean(false);
}

template <Side side>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const size_t size = arguments.required(0).bytes().size();
  if (!has_affix<side>(self, arguments).truthy()) return self;
  const size_t begin = side == Side::kLeft ? size : 0;
  return Value::string(substring(self.text(), begin, begin + self.bytes().size() - size), self.is_safe());
}

size_t find_from(Side side, std::string_view text, const Value& needle) {
  return side == Side::kLeft ? find_first(text, needle.bytes()) : find_last(text, needle.bytes());
}

template <Side side>
Value find_text(const Value& self, const Arguments& arguments) {
  const Window window = search_window(self, arguments);
  const size_t at = find_from(side, window.text, arguments.required(0));
  if (at == kNotFound) return Value::integer(-1);
  return count_value(count_characters(std::string_view(self.bytes()).substr(0, window.offset + at)));
}

template <Side side>
Value index_of_text(const Value& self, const Arguments& arguments) {
  Value index = find_text<side>(self, arguments);
  if (index.as_integer() < 0) fail("'index' did not find the text");
  return index;
}

Value count_text(const Value& self, const Arguments& arguments) {
  const std::string_view text = search_window(self, arguments).text;
  const std::string& needle = arguments.required(0).bytes();
  if (needle.empty()) return count_value(count_characters(text) + 1);
  size_t count = 0;
  for (size_t at = find_first(text, needle); at != kNotFound; at = find_first(text, needle, at + needle.size()))
    ++count;
  return count_value(count);
}

template <Side side>
Value partition(const Value& self, const Arguments& arguments) {
  const Value& separator = arguments.required(0);
  if (separator.bytes().empty()) fail("cannot split at an empty separator");
  size_t begin = find_from(side, self.bytes(), separator);
  size_t end = begin + separator.bytes().size();
  if (begin == kNotFound) begin = end = side == Side::kLeft ? self.bytes().size() : 0;
  const auto part = [&](size_t from, size_t to) { return Value::string(substring(self.text(), from, to)); };
  return Value::sequence(Kind::kTuple, {part(0, begin), part(begin, end), part(end, self.bytes().size())});
}

template <Side side>
Value strip_text(const Value& self, const Arguments& arguments) {
  return Value::string(strip(self.text(), arguments.unless_none(0), side), self.is_safe());
}

template <Side side>
Value split_text(const Value& self, const Arguments& arguments) {
  return split(self.text(), arguments.unless_none(0), arguments.integer_or(1, -1), side);
}

Value lines(const Value& self, const Arguments& arguments) { return split_lines(self.text(), arguments.flag(0)); }

template <Case wanted>
Value recase(const Value& self, const Arguments& /*arguments*/) {
  return Value::string(change_case(self.text(), wanted), self.is_safe());
}

Value replace_text(const Value& self, const Arguments& arguments) {
  const Value replacement = self.is_safe() ? escape_html(arguments.required(1)) : arguments.required(1);
  return Value::string(
      replace(self.text(), arguments.required(0).bytes(), replacement.text(), arguments.integer_or(2, -1)),
      self.is_safe());
}

Value join_texts(const Value& self, const Arguments& arguments) {
  TextBuilder out;
  bool first = true;
  for (const Value& item : Elements(arguments.required(0))) {
    spend(1);
    if (!std::exchange(first, false)) out.append(self.text());
    out.append((self.is_safe() ? escape_html(item) : item).text());
  }
  return Value::string(out.take(), self.is_safe());
}

int64_t spare_width(const Value& self, int64_t width) {
  const auto length = static_cast<int64_t>(self.length());
  return std::max(width, length) - length;
}

// `side` is where the text goes.
template <Side side>
Value justify(const Value& self, const Arguments& arguments) {
  const int64_t width = arguments.required(0).as_integer();
  const int64_t spare = spare_width(self, width);
  const Value fill = arguments.value_or(1, Value::own(" "));
  if (fill.length() != 1) fail("the fill must be one character");
  int64_t before = side == Side::kRight ? spare : 0;
  if (side == Side::kBoth) before = spare / 2 + (spare & width & 1);
  return Value::string(pad(self.text(), fill.text(), before, spare - before), self.is_safe());
}

Value fill_zeros(const Value& self, const Arguments& arguments) {
  const size_t sign = self.bytes().starts_with('-') || self.bytes().starts_with('+') ? 1 : 0;
  TextBuilder out;
  out.append(self.text(), 0, sign);
  out.append_repeated({"0", {}}, spare_width(self, arguments.required(0).as_integer()));
  out.append(self.text(), sign, self.bytes().size());
  return Value::string(out.take(), self.is_safe());
}

size_t count_where(const Value& self, bool (*test)(char32_t)) {
  size_t count = 0;
  for (size_t at = 0; at < self.bytes().size();) {
    const Character next = character_at(self.bytes(), at);
    count += test(next.code) ? 1 : 0;
    at = next.end;
  }
  return count;
}

bool is_letter_or_number(char32_t code) { return is_letter(code) || is_number(code); }

template <bool (*test)(char32_t)>
Value all_are(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(self.truthy() && count_where(self, test) == self.length());
}

template <bool (*wanted)(char32_t), bool (*unwanted)(char32_t)>
Value has_only_case(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(count_where(self, wanted) > 0 && count_where(self, unwanted) == 0);
}

Value all_ascii(const Value& self, const Arguments& /*arguments*/) {
  return Value::boolean(self.length() == self.bytes().size());
}

Value get_or_default(const Value& self, const Arguments& arguments) {
  const Value* found = self.entries().find(arguments.required(0));
  return found ? *found : arguments.value_or(1, {});
}

template <Value Dict::Entry::*part>
Value view_part(const Value& self, const Arguments& /*arguments*/) {
  std::vector<Value> items;
  for (const Dict::Entry& entry : self.entries()) items.push_back(entry.*part);
  return Value::sequence(Kind::kView, std::move(items));
}

Value view_items(const Value& self, const Arguments& /*arguments*/) {
  std::vector<Value> items;
  for (const auto& [key, value] : self.entries()) items.push_back(Value::pair(key, value));
  return Value::sequence(Kind::kView, std::move(items));
}

// Nothing can change a list or a dict, so it serves as its own copy.
Value itself(const Value& self, const Arguments& /*arguments*/) { return self; }

Value index_of_item(const Value& self, const Arguments& arguments) {
  for (size_t i = 0; i < self.length(); ++i) {
    if (equal(self.items()[i], arguments.required(0))) return count_value(i);
  }
  fail("'index' did not find the item");
}

Value count_items(const Value& self, const Arguments& arguments) {
  size_t count = 0;
  for (const Value& item : self.items()) count += equal(item, arguments.required(0)) ? 1 : 0;
  return count_value(count);
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", "", recase<Case::kCapitalized>},
    {"center", "width fillchar", justify<Side::kBoth>},
    {"count", "sub start end", count_text},
    {"endswith", "suffix start end", has_affix<Side::kRight>},
    {"find", "sub start end", find_text<Side::kLeft>},
    {"format", "*", format_braces},
    {"index", "sub start end", index_of_text<Side::kLeft>},
    {"isalnum", "", all_are<is_letter_or_number>},
    {"isalpha", "", all_are<is_letter>},
    {"isascii", "", all_ascii},
    {"isdecimal", "", all_are<is_digit>},
    {"isdigit", "", all_are<is_digit>},
    {"islower", "", has_only_case<is_lower, is_upper>},
    {"isnumeric", "", all_are<is_number>},
    {"isspace", "", all_are<is_space>},
    {"isupper", "", has_only_case<is_upper, is_lower>},
    {"join", "iterable", join_texts},
    {"ljust", "width fillchar", justify<Side::kLeft>},
    {"lower", "", recase<Case::kLower>},
    {"lstrip", "chars", strip_text<Side::kLeft>},
    {"partition", "sep", partition<Side::kLeft>},
    {"removeprefix", "prefix", remove_affix<Side::kLeft>},
    {"removesuffix", "suffix", remove_affix<Side::kRight>},
    {"replace", "old new count", replace_text},
    {"rfind", "sub start end", find_text<Side::kRight>},
    {"rindex", "sub start end", index_of_text<Side::kRight>},
    {"rjust", "width fillchar", justify<Side::kRight>},
    {"rpartition", "sep", partition<Side::kRight>},
    {"rsplit", "sep maxsplit", split_text<Side::kRight>},
    {"rstrip", "chars", strip_text<Side::kRight>},
    {"split", "sep maxsplit", split_text<Side::kLeft>},
    {"splitlines", "keepends", lines},
    {"startswith", "prefix start end", has_affix<Side::kLeft>},
    {"strip", "chars", strip_text<Side::kBoth>},
    {"title", "", recase<Case::kTitle>},
    {"upper", "", recase<Case::kUpper>},
    {"zfill", "width", fill_zeros},
};

constexpr Builtin kDictMethods[] = {
    {"copy", "", itself},
    {"get", "key default", get_or_default},
    {"items", "", view_items},
    {"keys", "", view_part<&Dict::Entry::key>},
    {"values", "", view_part<&Dict::Entry::value>},
};

constexpr Builtin kListMethods[] = {
    {"copy", "", itself},
    {"count", "value", count_items},
    {"index", "value", index_of_item},
};

}  // namespace

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.is(Kind::kString)) return find_builtin(kStringMethods, name);
  if (self.is(Kind::kDict)) return find_builtin(kDictMethods, name);
  return self.is_indexable() ? find_builtin(kListMethods, name) : nullptr;
}

}  // namespace caravan::jinja
