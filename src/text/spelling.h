#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// How vocabularies write bytes that are not printable text.
namespace caravan {

// SentencePiece's stand-in for a space.
inline constexpr std::string_view kSpaceMarker = "\u2581";

// Byte-level vocabularies write every byte as one printable character: a space is U+0120.
void append_byte_level(std::string& out, std::string_view bytes);
// The reverse. Appends nothing and returns false if `spelling` has a character that stands for no byte.
bool append_from_byte_level(std::string& out, std::string_view spelling);

// Vocabularies with byte fallback have the tokens <0x00> to <0xFF>.
std::string fallback_spelling(uint8_t byte);
std::optional<uint8_t> fallback_byte(std::string_view spelling);

}  // namespace caravan
