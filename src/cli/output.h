#pragma once

#include <exception>
#include <string_view>

// Each of these shows control characters as escapes when it writes to a terminal, so that no model can drive one.

namespace caravan {

// The reader of standard output has left, as `head` does. That ends the command, and is no failure.
class OutputClosed : public std::exception {};

// Writes whole characters to standard output at once. Throws OutputClosed, or an Error if the disk is full.
void write_output(std::string_view text);
// Writes to standard error, adding nothing, whatever the verbosity.
void write_aside(std::string_view text);
void report_error(std::string_view message);

}  // namespace caravan
