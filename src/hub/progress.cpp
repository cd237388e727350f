#include "hub/progress.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "base/interruption.h"
#include "base/log.h"
#include "base/size.h"

namespace caravan {
namespace {

constexpr double kBarSeconds = 0.2;
constexpr double kLineSeconds = 10;
constexpr double kRateMemorySeconds = 3;
constexpr int kTextColumns = 60;

thread_local const ProgressWatcher* current_watcher = nullptr;

std::string duration_text(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(std::ceil(seconds), 1e9));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

}  // namespace

std::string progress_line(uint64_t done, uint64_t total, double bytes_per_second, int columns) {
  const double fraction = done >= total ? 1 : static_cast<double>(done) / total;
  std::string line = fmt::format("{:3}%  {} of {}  {}/s", static_cast<int>(100 * fraction), format_size(done),
                                 format_size(total), format_size(static_cast<uint64_t>(bytes_per_second)));
  if (bytes_per_second > 0 && done < total) line += "  " + duration_text((total - done) / bytes_per_second) + " left";
  if (const int width = std::min(columns - kTextColumns, 40); width >= 10) {
    line = fmt::format("[{:<{}}] {}", std::string(static_cast<size_t>(fraction * width), '='), width, line);
  }
  // A line that wraps cannot be redrawn.
  return columns > 0 ? line.substr(0, columns - 1) : line;
}

WatchProgress::WatchProgress(const ProgressWatcher& watcher) { current_watcher = &watcher; }

WatchProgress::~WatchProgress() { current_watcher = nullptr; }

Progress::Progress(uint64_t total_bytes) : total_bytes_(total_bytes), is_terminal_(log_columns() > 0) {}

void Progress::received(uint64_t count, uint64_t file_bytes) {
  allow_interruption();
  if (current_watcher != nullptr) (*current_watcher)(finished_bytes_ + file_bytes, total_bytes_);
  bytes_since_shown_ += count;
  const double seconds = since_shown_.seconds();
  if (verbosity() == Verbosity::quiet || seconds < (is_terminal_ ? kBarSeconds : kLineSeconds)) return;

  const double weight = bytes_per_second_ == 0 ? 1 : std::min(1.0, seconds / kRateMemorySeconds);
  bytes_per_second_ = std::lerp(bytes_per_second_, bytes_since_shown_ / seconds, weight);
  since_shown_ = {};
  bytes_since_shown_ = 0;

  const std::string line = progress_line(finished_bytes_ + file_bytes, total_bytes_, bytes_per_second_, log_columns());
  std::fputs((is_terminal_ ? "\r" + line + "\x1b[K" : line + "\n").c_str(), stderr);
  is_bar_shown_ = is_terminal_;
}

void Progress::end_line() {
  if (std::exchange(is_bar_shown_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace caravan
