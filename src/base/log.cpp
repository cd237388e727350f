#include "base/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace caravan {
namespace {

std::atomic<Verbosity> current_verbosity = Verbosity::normal;

}  // namespace

void set_verbosity(Verbosity level) { current_verbosity = level; }

Verbosity verbosity() { return current_verbosity; }

void log_line(Verbosity level, std::string_view line) {
  // Not fmt::print, which throws: a log that cannot be written must not end the work.
  if (verbosity() < level) return;
  const std::string whole = std::string(line) + '\n';
  std::fwrite(whole.data(), 1, whole.size(), stderr);
}

int log_columns() {
  winsize window{};
  const char* kind = std::getenv("TERM");
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || (kind != nullptr && std::string_view(kind) == "dumb")) return 0;
  return window.ws_col > 0 ? window.ws_col : 80;
}

}  // namespace caravan
