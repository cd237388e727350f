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

template <class... Args>
void log_info(fmt::format_string<Args...> message, Args&&... args) {
  log_line(Verbosity::normal, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void log_detail(fmt::format_string<Args...> message, Args&&... args) {
  log_line(Verbosity::verbose, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace caravan
