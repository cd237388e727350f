#include "cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <random>
#include <stdexcept>

namespace caravan::cpu {
namespace {

TEST(ThreadPool, RunsEveryIndexOnce) {
  ThreadPool pool(4);
  std::mt19937 random(1);
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> visits(random() % 70);
    pool.run(static_cast<int>(visits.size()), 1 + job % 5, [&](int begin, int end, int /*thread*/) {
      for (int index = begin; index < end; ++index) ++visits[index];
    });
    ASSERT_EQ(visits, std::vector<int>(visits.size(), 1));
  }
}

TEST(ThreadPool, WakesSleepingThreads) {
  ThreadPool pool(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  // Each task waits for the other, so this ends only if both threads come.
  std::atomic<int> arrived = 0;
  std::atomic<int> threads = 0;
  pool.run(2, 1, [&](int /*begin*/, int /*end*/, int thread) {
    threads |= 1 << thread;
    ++arrived;
    while (arrived < 2) std::this_thread::yield();
  });
  EXPECT_EQ(threads, 3);
}

TEST(ThreadPool, OthersTakeOverTheShareOfAStalledThread) {
  constexpr int kCount = 600;
  for (const int stalled : {0, 1}) {
    ThreadPool pool(2);
    std::atomic<int> done = 0;
    int held = 0;
    pool.run(kCount, 1, [&](int begin, int end, int thread) {
      if (thread == stalled) {
        held += end - begin;
        while (done + held < kCount) std::this_thread::yield();
      } else {
        done += end - begin;
      }
    });
    EXPECT_LE(held, kCount / 10);
  }
}

TEST(ThreadPool, RethrowsAndGoesOn) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.run(100, 1, [](int, int, int) { throw std::runtime_error("cut off"); }), std::runtime_error);
  std::atomic<int> done = 0;
  pool.run(100, 1, [&](int begin, int end, int /*thread*/) { done += end - begin; });
  EXPECT_EQ(done, 100);
}

}  // namespace
}  // namespace caravan::cpu
