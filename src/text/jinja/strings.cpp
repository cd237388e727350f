#include "text/jinja/strings.h"

#include <algorithm>

#include "text/jinja/text_builder.h"

namespace caravan::jinja {
namespace {

// Charges for what it compares, so that a search that would take quadratic time meets the step limit.
bool matches_at(std::string_view text, std::string_view needle, size_t at) {
  size_t same = 0;
  while (same < needle.size() && text[at + same] == needle[same]) ++same;
  spend(1 + same / 16);
  return same == needle.size();
}

bool has_case(char32_t code) { return is_upper(code) || is_lower(code); }

// The first or last separator in `text`, as a range that is empty if there is none.
ByteRange find_separator(std::string_view text, const Value* separator, Side from) {
  if (separator) {
    const std::string& needle = separator->bytes();
    const size_t at = from == Side::kLeft ? find_first(text, needle) : find_last(text, needle);
    return at == kNotFound ? ByteRange{} : ByteRange{at, at + needle.size()};
  }
  for (size_t seen = 0; seen < text.size();) {
    const Character next = from == Side::kLeft ? character_at(text, seen) : character_before(text, text.size() - seen);
    if (is_space(next.code)) return {skip_space_back(text, next.begin), skip_space(text, next.end)};
    seen += next.end - next.begin;
  }
  return {};
}

}  // namespace

MarkedText substring(const MarkedText& source, size_t begin, size_t end) {
  TextBuilder result;
  result.append(source, begin, end);
  return result.take();
}

size_t byte_offset(const Value& string, size_t index) {
  const std::string& bytes = string.bytes();
  if (index >= string.length()) return bytes.size();
  if (string.length() == bytes.size()) return index;
  const bool from_start = index <= string.length() / 2;
  size_t at = from_start ? 0 : bytes.size();
  for (size_t left = from_start ? index : string.length() - index; left > 0; --left) {
    at = from_start ? character_at(bytes, at).end : character_before(bytes, at).begin;
  }
  return at;
}

size_t find_first(std::string_view text, std::string_view needle, size_t from) {
  if (needle.size() > text.size()) return kNotFound;
  if (needle.empty()) return from <= text.size() ? from : kNotFound;
  const std::string_view starts = text.substr(0, text.size() - needle.size() + 1);
  size_t at = starts.find(needle[0], from);
  while (at != kNotFound && !matches_at(text, needle, at)) at = starts.find(needle[0], at + 1);
  spend_on_bytes(std::min(at, text.size()) - std::min(from, text.size()));
  return at;
}

size_t find_last(std::string_view text, std::string_view needle) {
  if (needle.size() > text.size()) return kNotFound;
  for (size_t at = text.size() - needle.size() + 1; at-- > 0;) {
    if (matches_at(text, needle, at)) return at;
  }
  return kNotFound;
}

MarkedText strip(const MarkedText& source, const Value* characters, Side side) {
  const std::string_view text = source.text;
  const auto unwanted = [&](const Character& character) {
    if (!characters) return is_space(character.code);
    return find_first(characters->bytes(), text.substr(character.begin, character.end - character.begin)) != kNotFound;
  };
  size_t begin = 0;
  size_t end = text.size();
  while (side != Side::kRight && begin < end) {
    const Character first = character_at(text, begin);
    if (!unwanted(first)) break;
    begin = first.end;
  }
  while (side != Side::kLeft && begin < end) {
    const Character last = character_before(text, end);
    if (!unwanted(last)) break;
    end = last.begin;
  }
  return substring(source, begin, end);
}

Value split(const MarkedText& source, const Value* separator, int64_t most, Side from) {
  if (separator && separator->bytes().empty()) fail("cannot split at an empty separator");
  const std::string_view text = source.text;
  size_t begin = !separator && from == Side::kLeft ? skip_space(text, 0) : 0;
  size_t end = !separator && from == Side::kRight ? skip_space_back(text, text.size()) : text.size();
  std::vector<Value> parts;
  for (; most != 0; most -= most > 0 ? 1 : 0) {
    const ByteRange gap = find_separator(text.substr(begin, end - begin), separator, from);
    if (gap.begin == gap.end) break;
    if (from == Side::kLeft) {
      parts.push_back(Value::string(substring(source, begin, begin + gap.begin)));
      begin += gap.end;
    } else {
      parts.push_back(Value::string(substring(source, begin + gap.end, end)));
      end = begin + gap.begin;
    }
  }
  if (separator || begin < end) parts.push_back(Value::string(substring(source, begin, end)));
  if (from == Side::kRight) std::reverse(parts.begin(), parts.end());
  return Value::list(std::move(parts));
}

Value split_lines(const MarkedText& source, bool keep_ends) {
  const std::string_view text = source.text;
  std::vector<Value> lines;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const Character next = character_at(text, at);
    at = text.substr(at, 2) == "\r\n" ? at + 2 : next.end;
    if (!is_line_break(next.code)) continue;
    lines.push_back(Value::string(substring(source, begin, keep_ends ? at : next.begin)));
    begin = at;
  }
  if (begin < text.size()) lines.push_back(Value::string(substring(source, begin, text.size())));
  return Value::list(std::move(lines));
}

MarkedText replace(const MarkedText& source, std::string_view old, const MarkedText& replacement, int64_t most) {
  const std::string_view text = source.text;
  TextBuilder result;
  size_t copied = 0;
  for (size_t from = 0; most != 0; most -= most > 0 ? 1 : 0) {
    const size_t at = find_first(text, old, from);
    if (at == kNotFound) break;
    result.append(source, copied, at);
    result.append(replacement);
    copied = at + old.size();
    if (at == text.size()) break;
    from = old.empty() ? character_at(text, at).end : copied;
  }
  result.append(source, copied, text.size());
  return result.take();
}

MarkedText change_case(const MarkedText& source, Case wanted) {
  const std::string_view text = source.text;
  char32_t previous = ' ';
  TextBuilder result;
  result.append_rewritten(source, [&](const Character& character) -> std::string {
    const char32_t before = std::exchange(previous, character.code);
    const bool after_break = is_space(before) || std::u32string_view(U"-({[<").find(before) != kNotFound;
    if (wanted == Case::kUpper || (wanted == Case::kTitleWords && after_break)) return to_upper(character.code);
    if ((wanted == Case::kCapitalized && character.begin == 0) || (wanted == Case::kTitle && !has_case(before))) {
      return to_title(character.code);
    }
    const bool final_sigma = character.code == U'Σ' && has_case(before) &&
                             (character.end == text.size() || !has_case(character_at(text, character.end).code));
    return final_sigma ? "ς" : to_lower(character.code);
  });
  return result.take();
}

MarkedText pad(const MarkedText& source, const MarkedText& fill, int64_t before, int64_t after) {
  TextBuilder result;
  result.append_repeated(fill, before);
  result.append(source);
  result.append_repeated(fill, after);
  return result.take();
}

Value escape_html(const Value& string) {
  if (string.is_safe()) return string;
  TextBuilder result;
  result.append_rewritten(string.text(), [](const Character& character) {
    switch (character.code) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '\'': return "&#39;";
      case '"': return "&#34;";
      default: return "";
    }
  });
  return Value::string(result.take(), true);
}

}  // namespace caravan::jinja
