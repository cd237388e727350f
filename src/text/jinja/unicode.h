#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Characters as Python sees them. Invalid UTF-8 is carried along, and reads as U+FFFD.
namespace caravan::jinja {

struct Character {
  char32_t code = 0;
  size_t begin = 0;
  size_t end = 0;
};

Character character_at(std::string_view text, size_t begin);
Character character_before(std::string_view text, size_t end);
size_t count_characters(std::string_view text);
std::string encode_utf8(char32_t code);
// \xe9, \u20ac or \U0001f600.
std::string hex_escape(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_number(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);

std::string to_upper(char32_t code);
std::string to_lower(char32_t code);
std::string to_title(char32_t code);

// Where the white space that starts at `begin` ends, and where that which ends at `end` starts.
size_t skip_space(std::string_view text, size_t begin);
size_t skip_space_back(std::string_view text, size_t end);

}  // namespace caravan::jinja
