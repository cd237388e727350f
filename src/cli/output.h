#pragma once

#include <cstdio>
#include <exception>
#include <string_view>

// Each of these shows control characters as escapes when it writes to a terminal, so that no model can drive one.

namespace caravan {

// The reader of standard output has left, as `head` does. That ends the command, and is no failure.
class OutputClosed : public std::exception {};

// The values are those of the terminal's escape codes.
enum class Colour { plain = 0, red = 31, green = 32, yellow = 33, magenta = 35, cyan = 36 };

// Whether it is a terminal whose user wants colours. Any other stream gets plain text.
bool shows_colours(std::FILE* stream);

// Writes whole characters to standard output at once. Throws OutputClosed, or an Error if the disk is full.
void write_output(std::string_view text, Colour colour = Colour::plain);
// Writes to standard error, adding nothing, whatever the verbosity.
void write_aside(std::string_view text, Colour colour = Colour::plain);
void report_error(std::string_view message);

}  // namespace caravan
