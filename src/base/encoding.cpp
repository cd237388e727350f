#include "base/encoding.h"

#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>

#include <clocale>
#include <cstdlib>

#include "base/error.h"

namespace caravan {
namespace {

using namespace std::string_view_literals;

// The length of the character that `text` starts with, or 0 if that is not valid UTF-8.
size_t first_character(std::string_view text, int32_t& code_point) {
  const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code_point);
  return length < 0 ? 0 : length;
}

void check_utf8(std::string_view text, std::string_view source) {
  for (size_t at = 0; at < text.size();) {
    int32_t code_point = 0;
    const size_t length = static_cast<uint8_t>(text[at]) < 0x80 ? 1 : first_character(text.substr(at), code_point);
    if (length == 0) {
      fail("{} is not UTF-8 text (byte 0x{:02x} on line {}); save it as UTF-8", source, static_cast<uint8_t>(text[at]),
           std::count(text.begin(), text.begin() + at, '\n') + 1);
    }
    at += length;
  }
}

// Without a mark, UTF-16 shows itself by the zero halves of its first two characters.
std::optional<std::endian> utf16_order(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe")) return std::endian::little;
  if (bytes.starts_with("\xfe\xff")) return std::endian::big;
  if (bytes.size() < 4 || bytes.size() % 2 != 0) return std::nullopt;
  if (bytes[0] != 0 && bytes[1] == 0 && bytes[2] != 0 && bytes[3] == 0) return std::endian::little;
  if (bytes[0] == 0 && bytes[1] != 0 && bytes[2] == 0 && bytes[3] != 0) return std::endian::big;
  return std::nullopt;
}

std::string from_utf16(std::string_view bytes, std::endian order, std::string_view source) {
  const size_t high = order == std::endian::big ? 0 : 1;
  size_t at = 0;
  const auto damaged = [&] { fail("{} is damaged UTF-16 text (near byte {}); save it as UTF-8", source, at); };
  const auto next_unit = [&] {
    if (bytes.size() - at < 2) damaged();
    const int32_t unit = static_cast<uint8_t>(bytes[at + high]) << 8 | static_cast<uint8_t>(bytes[at + 1 - high]);
    at += 2;
    return unit;
  };
  std::string text;
  while (at < bytes.size()) {
    int32_t code_point = next_unit();
    if (code_point >= 0xd800 && code_point < 0xe000) {
      const int32_t second = next_unit();
      if (code_point >= 0xdc00 || second < 0xdc00 || second >= 0xe000) damaged();
      code_point = 0x10000 + ((code_point - 0xd800) << 10) + (second - 0xdc00);
    }
    uint8_t encoded[4];
    text.append(encoded, encoded + utf8proc_encode_char(code_point, encoded));
  }
  return text;
}

}  // namespace

std::string decode_text(std::string bytes, std::string_view source) {
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) {
    fail("{} is UTF-32 text; save it as UTF-8", source);
  }
  if (const auto order = utf16_order(bytes)) {
    bytes = from_utf16(bytes, *order, source);
  } else {
    check_utf8(bytes, source);
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at, 2) != "\r\n") plain += text[at] == '\r' ? '\n' : text[at];
  }
  return plain;
}

std::vector<std::string_view> nonempty_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t at = 0; (at = text.find_first_not_of("\r\n", at)) != std::string_view::npos; at += lines.back().size()) {
    lines.push_back(text.substr(at, text.find_first_of("\r\n", at) - at));
  }
  return lines;
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::optional<double> parse_double(std::string_view text) {
  if (text.empty() || text.find(',') != std::string_view::npos) return std::nullopt;
  std::string local(text);
  if (const size_t point = local.find('.'); point != std::string::npos) {
    local.replace(point, 1, std::localeconv()->decimal_point);
  }
  char* end = nullptr;
  const double value = std::strtod(local.c_str(), &end);
  return end == local.data() + local.size() ? std::optional(value) : std::nullopt;
}

std::string printable(std::string_view bytes, size_t limit) {
  std::string shown;
  while (!bytes.empty() && shown.size() < limit) {
    int32_t code_point = 0;
    size_t length = first_character(bytes, code_point);
    if (length == 0 || utf8proc_category(code_point) == UTF8PROC_CATEGORY_CC) {
      shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(bytes[0]));
      length = 1;
    } else {
      shown += bytes.substr(0, length);
    }
    bytes.remove_prefix(length);
  }
  return bytes.empty() ? shown : shown + "...";
}

}  // namespace caravan
