#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

#include "text/unicode.h"

namespace caravan::grammar {

// What reading GBNF and reading a regular expression have in common.
struct Scanner {
  std::string_view rest;

  bool take(std::string_view prefix) {
    if (!rest.starts_with(prefix)) return false;
    rest.remove_prefix(prefix.size());
    return true;
  }

  bool is_at(std::string_view any_of) const { return !rest.empty() && any_of.find(rest[0]) != std::string_view::npos; }

  // Something must be left.
  uint32_t character() {
    const unicode::Character first = unicode::first_character(rest);
    rest.remove_prefix(first.size);
    return first.code;
  }

  // Reads nothing unless a number comes next, and with `digits`, one of just that length.
  std::optional<uint32_t> number(int base = 10, size_t digits = std::string_view::npos) {
    const std::string_view text = rest.substr(0, digits);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    const size_t size = end - text.data();
    if (error != std::errc() || (digits != std::string_view::npos && size != digits)) return std::nullopt;
    rest.remove_prefix(size);
    return value;
  }
};

}  // namespace caravan::grammar
