#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace caravan::cpu {

// The caller is thread 0. Nobody waits for a thread that holds no work, so a slow or descheduled core costs little.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls work(begin, end, thread) on ranges that cover [0, count), and returns when all are done. Ranges shrink
  // towards the end, down to `grain`, so that threads finish together. Rethrows the first exception.
  template <class Work>
  void run(int count, int grain, const Work& work) {
    if (count <= grain || threads_ == 1) {
      if (count > 0) work(0, count, 0);
      return;
    }
    share({count, grain, &work, [](const void* context, int begin, int end, int thread) {
             (*static_cast<const Work*>(context))(begin, end, thread);
           }});
  }

 private:
  struct Job {
    int count;
    int grain;
    const void* context;
    void (*call)(const void* context, int begin, int end, int thread);
  };

  void share(const Job& job);
  bool take_range(int thread);
  void serve(int thread);
  void stop();

  const int threads_;
  Job job_{};  // only read by a thread that holds a range, which keeps the job alive
  alignas(64) std::atomic<int> unclaimed_ = 0;
  std::atomic<int> grain_ = 1;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<uint32_t> alarm_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
};

}  // namespace caravan::cpu
