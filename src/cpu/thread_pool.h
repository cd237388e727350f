#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace caravan::cpu {

// Each thread works forwards through an equal share of a job, so that it reads one stream of memory, and then takes
// from the ends of the others' shares. Nobody waits for a thread that holds no work, so a slow or descheduled core
// costs little. The caller is thread 0.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls work(begin, end, thread) on ranges that cover [0, count), and returns when all are done. Ranges shrink
  // towards the end of a share, down to `grain`. Rethrows the first exception.
  template <class Work>
  void run(int count, int grain, const Work& work) {
    if (count <= grain || threads_ == 1) {
      if (count > 0) work(0, count, 0);
      return;
    }
    share(count, grain, {&work, [](const void* context, int begin, int end, int thread) {
                           (*static_cast<const Work*>(context))(begin, end, thread);
                         }});
  }

 private:
  struct Job {
    const void* context;
    void (*call)(const void* context, int begin, int end, int thread);
  };
  struct alignas(8) Range {
    int begin;
    int end;
  };
  struct alignas(128) Share {
    std::atomic<Range> unclaimed;
  };

  void share(int count, int grain, const Job& job);
  void work_off(int owner, int thread);
  void take_part(int thread);
  void serve(int thread);
  void stop();

  const int threads_;
  std::vector<Share> shares_;
  alignas(128) std::atomic<uint32_t> posted_ = 0;  // counts jobs, and the request to stop
  std::atomic<int> grain_ = 1;
  std::atomic<bool> stopping_ = false;
  Job job_{};  // only read by a thread that holds a range, which keeps the job alive
  alignas(128) std::atomic<int> unfinished_ = 0;
  alignas(128) std::atomic<int> sleepers_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
};

}  // namespace caravan::cpu
