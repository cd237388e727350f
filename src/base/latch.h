#pragma once

#include <atomic>

#include "base/descriptor.h"

namespace caravan {

// A flag that is set once, and then ends every wait on a socket that was given it.
class Latch {
 public:
  Latch();

  // Safe in a signal handler.
  void set();
  bool is_set() const { return is_set_; }
  // Readable once set.
  int descriptor() const { return reader_.get(); }

 private:
  Descriptor reader_;
  Descriptor writer_;
  std::atomic<bool> is_set_ = false;
};

// While one exists, the first SIGTERM only sets the latch. One may exist at a time.
class TerminationCatcher {
 public:
  explicit TerminationCatcher(Latch& latch);
  TerminationCatcher(const TerminationCatcher&) = delete;
  TerminationCatcher& operator=(const TerminationCatcher&) = delete;
  ~TerminationCatcher();
};

}  // namespace caravan
