#include "cpu/thread_pool.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/cpu_features.h"
#include "base/error.h"
#include "base/stopwatch.h"

namespace caravan::cpu {
namespace {

// Long enough to stay awake while a token is sampled and printed.
constexpr double kSpinSeconds = 0.002;
constexpr int kSpinsBetweenYields = 256;

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("Could not start {} threads: {}. Use a smaller --threads.", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++alarm_;
  alarm_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::share(const Job& job) {
  job_ = job;
  grain_.store(job.grain, std::memory_order_relaxed);
  unfinished_.store(job.count, std::memory_order_relaxed);
  unclaimed_ = job.count;
  if (sleepers_ > 0) {
    ++alarm_;
    alarm_.notify_all();
  }
  while (take_range(0)) {
  }
  for (int spins = 1; unfinished_.load(std::memory_order_acquire) > 0; ++spins) {
    spins % kSpinsBetweenYields == 0 ? std::this_thread::yield() : spin_pause();
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

bool ThreadPool::take_range(int thread) {
  int left = unclaimed_.load(std::memory_order_relaxed);
  int size = 0;
  do {
    if (left == 0) return false;
    size = std::min(left, std::max(grain_.load(std::memory_order_relaxed), left / (2 * threads_)));
  } while (!unclaimed_.compare_exchange_weak(left, left - size, std::memory_order_acquire));

  const int begin = job_.count - left;
  try {
    job_.call(job_.context, begin, begin + size, thread);
  } catch (...) {
    const std::lock_guard lock(failure_mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
  unfinished_.fetch_sub(size, std::memory_order_release);
  return true;
}

void ThreadPool::serve(int thread) {
  while (!stopping_) {
    while (take_range(thread)) {
    }
    const Stopwatch idle;
    for (int spins = 1; unclaimed_.load(std::memory_order_relaxed) == 0 && !stopping_; ++spins) {
      spin_pause();
      if (spins % kSpinsBetweenYields != 0) continue;
      std::this_thread::yield();
      if (idle.seconds() < kSpinSeconds) continue;
      const uint32_t alarm = alarm_;
      ++sleepers_;
      if (unclaimed_ == 0 && !stopping_) alarm_.wait(alarm);
      --sleepers_;
      break;
    }
  }
}

}  // namespace caravan::cpu
