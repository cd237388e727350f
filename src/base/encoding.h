#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace caravan {

// Text as editors save it, as valid UTF-8 with no byte-order mark. Line ends are kept. `source` names it in errors.
std::string decode_text(std::string bytes, std::string_view source);

// With "\n" for every "\r\n" and "\r", so that a text is the same whichever system saved it.
std::string with_plain_line_ends(std::string_view text);
// The lines of `text` without their ends, whichever those are.
std::vector<std::string_view> nonempty_lines(std::string_view text);

// Changes ASCII letters alone.
std::string to_lower(std::string_view text);

// The number that all of `text` spells, as strtod reads it in the C locale. A program that embeds us may have set
// another.
std::optional<double> parse_double(std::string_view text);

// Untrusted bytes made fit for a message: cut to about `limit`, with control codes and invalid UTF-8 escaped.
std::string printable(std::string_view bytes, size_t limit = 120);

}  // namespace caravan
