// A race on purpose. Unless ThreadSanitizer reports it, its silence about the tests proves nothing.

#include <atomic>
#include <thread>

#include "cpu/thread_pool.h"

int main() {
  caravan::cpu::ThreadPool pool(2);
  std::atomic<int> turn = 0;
  int unguarded = 0;
  pool.run(2, 1, [&](int begin, int /*end*/, int /*thread*/) {
    // Each task waits for the other, so two threads take them. Relaxed, this orders nothing.
    while (turn.load(std::memory_order_relaxed) < begin) std::this_thread::yield();
    ++unguarded;
    turn.fetch_add(1, std::memory_order_relaxed);
    while (turn.load(std::memory_order_relaxed) < 2) std::this_thread::yield();
  });
  return unguarded == 2 ? 0 : 1;
}
