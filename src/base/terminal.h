#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

#include "base/file.h"

// The standard streams and signals, for programs. Libraries leave these alone.

namespace caravan {

inline constexpr int kInterruptedStatus = 130;

bool is_terminal(std::FILE* stream);
// Whether standard input has bytes, or has ended, within `patience`.
bool input_is_ready(std::chrono::milliseconds patience);
// Whether this program comes after a `|` in an interactive shell. A script's pipelines cannot be told apart.
bool follows_a_typed_command();
// All of standard input. Refuses more than `limit`.
std::string read_input(uint64_t limit);

// From now on Ctrl-C ends the program with kInterruptedStatus, and a closed pipe or a file size limit fails the write.
void handle_signals();

// While one exists, Ctrl-C only sets a flag and interrupts a blocked read.
class InterruptCatcher {
 public:
  InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  // Whether Ctrl-C was pressed since the last call.
  bool take();
};

// Removes a file when destroyed, or when a signal ends the program. One may exist at a time.
class RemoveOnExit {
 public:
  explicit RemoveOnExit(Path path);
  RemoveOnExit(const RemoveOnExit&) = delete;
  RemoveOnExit& operator=(const RemoveOnExit&) = delete;
  ~RemoveOnExit();

 private:
  Path path_;
};

}  // namespace caravan
