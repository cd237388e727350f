#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace caravan::unicode {
namespace {

bool is_starter(int32_t code) { return utf8proc_get_property(code)->combining_class == 0; }

// utf8proc's own reordering takes quadratic time on a long run of marks.
void order_marks(std::vector<int32_t>& codes) {
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if_not(run, codes.end(), is_starter);
    const auto end = std::find_if(run, codes.end(), is_starter);
    if (end - run > 1) {
      std::stable_sort(run, end, [](int32_t a, int32_t b) {
        return utf8proc_get_property(a)->combining_class < utf8proc_get_property(b)->combining_class;
      });
    }
    run = end;
  }
}

}  // namespace

Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return {lead, 1};
  int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
  if (size <= 0) return {};
  return {static_cast<char32_t>(code), static_cast<size_t>(size)};
}

Character last_character(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(4, text.size()); ++size) {
    const Character found = first_character(text.substr(text.size() - size));
    if (found.code != Character::kStray && found.size == size) return found;
  }
  return {};
}

void append_character(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size));
}

size_t valid_prefix(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Character next = first_character(text.substr(at));
    if (next.code == Character::kStray) break;
    at += next.size;
  }
  return at;
}

bool is_space(char32_t code) {
  if (code == Character::kStray) return false;
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_word(char32_t code) {
  if (code == Character::kStray) return false;
  // The joiners, and Latin letters in circles and squares.
  constexpr std::array<std::array<char32_t, 2>, 5> kOthers{
      {{0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}}};
  for (const auto& [first, last] : kOthers) {
    if (code >= first && code <= last) return true;
  }
  // Letters, marks, decimal digits, letter numbers and connectors.
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC;
}

size_t leading_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character next = first_character(text.substr(size));
    if (!is_space(next.code)) break;
    size += next.size;
  }
  return size;
}

size_t trailing_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character previous = last_character(text.substr(0, text.size() - size));
    if (!is_space(previous.code)) break;
    size += previous.size;
  }
  return size;
}

std::string normalize(std::string_view text, Form form) {
  const bool compose = form == Form::nfc || form == Form::nfkc;
  const bool compatible = form == Form::nfkc || form == Form::nfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0));

  std::string out;
  std::vector<int32_t> codes;
  const auto flush = [&] {
    order_marks(codes);
    const auto count = utf8proc_normalize_utf32(codes.data(), static_cast<utf8proc_ssize_t>(codes.size()), options);
    for (utf8proc_ssize_t i = 0; i < count; ++i) append_character(out, static_cast<char32_t>(codes[i]));
    codes.clear();
  };
  while (!text.empty()) {
    const Character next = first_character(text);
    if (next.code == Character::kStray) {
      flush();
      out += text.front();
    } else {
      std::array<int32_t, 32> parts{};  // the longest decomposition has 18
      const auto count =
          utf8proc_decompose_char(static_cast<int32_t>(next.code), parts.data(), parts.size(), options, nullptr);
      codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    }
    text.remove_prefix(next.size);
  }
  flush();
  return out;
}

std::string lowercase(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const Character next = first_character(text);
    if (next.code == Character::kStray) {
      out += text.front();
    } else if (next.code == 0x130) {
      out += "i\u0307";  // the one letter whose lower case is two characters
    } else {
      append_character(out, static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(next.code))));
    }
    text.remove_prefix(next.size);
  }
  return out;
}

}  // namespace caravan::unicode
