#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <functional>

namespace caravan {

// A thread with a stack of a chosen size, which std::thread cannot have. Joined when destroyed.
class SizedThread {
 public:
  // `work` must not throw. Throws if the system refuses another thread.
  SizedThread(size_t stack_bytes, std::function<void()> work);
  SizedThread(const SizedThread&) = delete;
  SizedThread& operator=(const SizedThread&) = delete;
  ~SizedThread();

  bool has_ended() const { return has_ended_; }

 private:
  std::function<void()> work_;
  std::atomic<bool> has_ended_ = false;
  pthread_t handle_{};
};

// Differs in a forked child, which has none of its parent's other threads.
int process_id();

// Sets the process up for hundreds of threads and sockets. Call it before any thread starts.
void prepare_for_many_threads();

}  // namespace caravan
