#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/stopwatch.h"

namespace caravan {

using ProgressWatcher = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

// While one exists, this thread's progress also goes to `watcher`, which may throw to stop the work.
class WatchProgress {
 public:
  explicit WatchProgress(const ProgressWatcher& watcher);
  WatchProgress(const WatchProgress&) = delete;
  WatchProgress& operator=(const WatchProgress&) = delete;
  ~WatchProgress();
};

// Shows the download of several files on standard error: a bar on a terminal, and otherwise a line now and then.
class Progress {
 public:
  explicit Progress(uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_line(); }

  // `count` more bytes arrived, and the current file now has `file_bytes`.
  void received(uint64_t count, uint64_t file_bytes);
  void file_done(uint64_t file_bytes) { finished_bytes_ += file_bytes; }
  // Takes the bar away, so that something else can be printed.
  void end_line();

 private:
  uint64_t total_bytes_;
  uint64_t finished_bytes_ = 0;
  bool is_terminal_;
  bool is_bar_shown_ = false;
  Stopwatch since_shown_;
  uint64_t bytes_since_shown_ = 0;
  double bytes_per_second_ = 0;
};

// " 42%  1.34 GiB of 3.19 GiB  52.1 MiB/s  36 s left", after a bar if there are `columns` enough for one.
std::string progress_line(uint64_t done, uint64_t total, double bytes_per_second, int columns);

}  // namespace caravan
