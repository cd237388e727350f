#pragma once

#include <functional>

#include "base/stopwatch.h"

namespace caravan {

// While one exists, long work on this thread calls `check` now and then, which may throw to stop it.
class Interruptible {
 public:
  explicit Interruptible(std::function<void()> check);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  friend void allow_interruption();

  std::function<void()> check_;
  Stopwatch since_checked_;
  Interruptible* outer_;
};

// For long work to call, where it is ready for an exception.
void allow_interruption();

}  // namespace caravan
