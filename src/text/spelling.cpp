#include "text/spelling.h"

#include <array>
#include <charconv>

#include "text/unicode.h"

namespace caravan {
namespace {

// Printable Latin-1 bytes stand for themselves; the other 68 take the code points from U+0100 on, in order.
struct ByteAlphabet {
  std::array<char16_t, 256> code_of{};
  std::array<int16_t, 256 + 68> byte_of{};

  constexpr ByteAlphabet() {
    byte_of.fill(-1);
    char16_t spare = 256;
    for (char16_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      code_of[byte] = printable ? byte : spare++;
      byte_of[code_of[byte]] = static_cast<int16_t>(byte);
    }
  }
};

constexpr ByteAlphabet kAlphabet;

}  // namespace

void append_byte_level(std::string& out, std::string_view bytes) {
  for (const char byte : bytes) {
    const char16_t code = kAlphabet.code_of[static_cast<uint8_t>(byte)];
    if (code < 0x80) {
      out += byte;
    } else {
      out += static_cast<char>(0xC0 | (code >> 6));
      out += static_cast<char>(0x80 | (code & 0x3F));
    }
  }
}

bool append_from_byte_level(std::string& out, std::string_view spelling) {
  const size_t before = out.size();
  while (!spelling.empty()) {
    const auto [code, size] = unicode::first_character(spelling);
    if (code >= kAlphabet.byte_of.size() || kAlphabet.byte_of[code] < 0) {
      out.resize(before);
      return false;
    }
    out += static_cast<char>(kAlphabet.byte_of[code]);
    spelling.remove_prefix(size);
  }
  return true;
}

std::string fallback_spelling(uint8_t byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  return {'<', '0', 'x', kDigits[byte >> 4], kDigits[byte & 15], '>'};
}

std::optional<uint8_t> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling.back() != '>') return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return byte;
}

}  // namespace caravan
