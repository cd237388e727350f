#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace caravan {

enum class Verbosity { quiet, normal, verbose };

void set_verbosity(Verbosity level);
Verbosity verbosity();

// Writes one line to standard error if the verbosity is at least `level`.
void log_line(Verbosity level, std::string_view line);

// The width of the terminal that shows standard error, or 0 if it is not one that can redraw a line.
int log_columns();

template <class... Args>
void log_info(fmt::format_string<Args...> message, Args&&... args) {
  log_line(Verbosity::normal, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void log_detail(fmt::format_string<Args...> message, Args&&... args) {
  log_line(Verbosity::verbose, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace caravan
