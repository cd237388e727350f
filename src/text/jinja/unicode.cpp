#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <array>

#include "text/jinja/budget.h"

namespace caravan::jinja {
namespace {

bool continues(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

// Raises a character's case. Some become several, which folding reveals: ß is SS in capitals and Ss in a title.
std::string raise_case(char32_t code, bool title) {
  std::array<utf8proc_int32_t, 4> parts{};
  const auto single = static_cast<utf8proc_int32_t>(code);
  utf8proc_ssize_t count = 1;
  if (code >= 0x80 && is_lower(code)) {
    count = utf8proc_decompose_char(single, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  }
  if (count < 2) return encode_utf8(title ? utf8proc_totitle(single) : utf8proc_toupper(single));
  std::string result;
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    result += encode_utf8(title && i > 0 ? parts.at(i) : utf8proc_toupper(parts.at(i)));
  }
  return result;
}

}  // namespace

Character character_at(std::string_view text, size_t begin) {
  size_t end = begin + 1;
  while (end < text.size() && continues(text[end])) ++end;
  spend_on_bytes(end - begin);
  utf8proc_int32_t code = 0;
  const auto size = static_cast<utf8proc_ssize_t>(end - begin);
  const bool valid = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[begin]), size, &code) == size;
  return {valid ? static_cast<char32_t>(code) : U'\uFFFD', begin, end};
}

Character character_before(std::string_view text, size_t end) {
  size_t begin = end - 1;
  while (begin > 0 && continues(text[begin])) --begin;
  return character_at(text.substr(0, end), begin);
}

size_t count_characters(std::string_view text) {
  spend_on_bytes(text.size());
  size_t count = !text.empty() && continues(text[0]) ? 1 : 0;
  for (const char byte : text) count += continues(byte) ? 0 : 1;
  return count;
}

std::string encode_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::string hex_escape(char32_t code) {
  const auto number = static_cast<uint32_t>(code);
  if (code < 0x100) return fmt::format("\\x{:02x}", number);
  return code < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

bool is_space(char32_t code) {
  return is_line_break(code) || code == '\t' || code == 0x1F || category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_printable(char32_t code) {
  return code == ' ' || (category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }

bool is_number(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_ND && category(code) <= UTF8PROC_CATEGORY_NO;
}

bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }

bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }

std::string to_upper(char32_t code) { return raise_case(code, false); }

std::string to_title(char32_t code) { return raise_case(code, true); }

std::string to_lower(char32_t code) {
  return code == U'İ' ? "i\u0307" : encode_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
}

size_t skip_space(std::string_view text, size_t begin) {
  while (begin < text.size()) {
    const Character next = character_at(text, begin);
    if (!is_space(next.code)) break;
    begin = next.end;
  }
  return begin;
}

size_t skip_space_back(std::string_view text, size_t end) {
  while (end > 0) {
    const Character last = character_before(text, end);
    if (!is_space(last.code)) break;
    end = last.begin;
  }
  return end;
}

}  // namespace caravan::jinja
