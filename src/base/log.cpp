#include "base/log.h"

#include <atomic>
#include <cstdio>

namespace caravan {
namespace {

std::atomic<Verbosity> current_verbosity = Verbosity::normal;

}  // namespace

void set_verbosity(Verbosity level) { current_verbosity = level; }

Verbosity verbosity() { return current_verbosity; }

void log_line(Verbosity level, std::string_view line) {
  if (verbosity() >= level) fmt::print(stderr, "{}\n", line);
}

}  // namespace caravan
