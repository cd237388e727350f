#pragma once

#include <span>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/paged_cache.h"
#include "cpu/thread_pool.h"

namespace caravan::cpu {

// Shares a gated delta rule among threads. Each takes one key head through one run.
class Recurrence {
 public:
  Recurrence(const Kernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool), scratch_(pool.threads()) {}

  // For one thread.
  static size_t scratch_bytes(const CacheShape& shape);

  // `batch` holds the rule's pointers, from the batch's first row.
  void run(const PagedCache& cache, std::span<const Run> runs, const DeltaChunk& batch);

 private:
  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Pages> scratch_;
};

}  // namespace caravan::cpu
