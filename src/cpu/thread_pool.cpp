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
// A range is this part of what is left of its share: little for a slow core to hold back.
constexpr int kRangeDivisor = 6;

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(threads), shares_(threads) {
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
  ++posted_;
  posted_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::share(int count, int grain, const Job& job) {
  unfinished_.store(count, std::memory_order_relaxed);
  job_ = job;
  grain_.store(grain, std::memory_order_relaxed);
  const auto share_begin = [&](int64_t thread) { return static_cast<int>(count * thread / threads_); };
  for (int thread = 0; thread < threads_; ++thread) {
    shares_[thread].unclaimed.store({share_begin(thread), share_begin(thread + 1)}, std::memory_order_release);
  }
  ++posted_;
  if (sleepers_ > 0) posted_.notify_all();
  take_part(0);
  for (int spins = 1; unfinished_.load(std::memory_order_acquire) > 0; ++spins) {
    spins % kSpinsBetweenYields == 0 ? std::this_thread::yield() : spin_pause();
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::work_off(int owner, int thread) {
  std::atomic<Range>& unclaimed = shares_[owner].unclaimed;
  int finished = 0;
  for (Range left = unclaimed.load(std::memory_order_relaxed); left.begin < left.end;) {
    const int count = left.end - left.begin;
    const int size = std::min(count, std::max(grain_.load(std::memory_order_relaxed), count / kRangeDivisor));
    const int cut = owner == thread ? left.begin + size : left.end - size;
    Range taken = {left.begin, cut};
    Range rest = {cut, left.end};
    if (owner != thread) std::swap(taken, rest);
    if (!unclaimed.compare_exchange_weak(left, rest, std::memory_order_acquire)) continue;
    try {
      job_.call(job_.context, taken.begin, taken.end, thread);
    } catch (...) {
      const std::lock_guard lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
    finished += size;
    left = unclaimed.load(std::memory_order_relaxed);
  }
  if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

void ThreadPool::take_part(int thread) {
  for (int step = 0; step < threads_; ++step) work_off((thread + step) % threads_, thread);
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = posted_; !stopping_; seen = posted_) {
    take_part(thread);
    const Stopwatch idle;
    for (int spins = 1; posted_.load(std::memory_order_relaxed) == seen; ++spins) {
      spin_pause();
      if (spins % kSpinsBetweenYields != 0) continue;
      std::this_thread::yield();
      if (idle.seconds() < kSpinSeconds) continue;
      ++sleepers_;
      posted_.wait(seen);
      --sleepers_;
    }
  }
}

}  // namespace caravan::cpu
