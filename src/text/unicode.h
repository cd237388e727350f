#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Every function here accepts invalid UTF-8 and leaves the stray bytes as they are.
namespace caravan::unicode {

// A code point, or one stray byte.
struct Character {
  static constexpr char32_t kStray = 0xFFFFFFFF;

  char32_t code = kStray;
  size_t size = 1;
};

// `text` must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);
void append_character(std::string& text, char32_t code);
// The length of the longest prefix that is valid UTF-8.
size_t valid_prefix(std::string_view text);

bool is_space(char32_t code);
bool is_word(char32_t code);
// How many bytes of white space `text` starts or ends with.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

enum class Form { nfc, nfd, nfkc, nfkd };

std::string normalize(std::string_view text, Form form);
std::string lowercase(std::string_view text);

}  // namespace caravan::unicode
