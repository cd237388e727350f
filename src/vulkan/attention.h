#pragma once

#include <span>

#include "compute/workload.h"
#include "vulkan/resources.h"

namespace caravan::vulkan {

// The operations on caches.
class Attention {
 public:
  Attention(Recorder& recorder, const Workload& workload);

  // What it likes to have, and the least that it can work in.
  static uint64_t scratch_bytes(const Workload& workload);
  static uint64_t least_scratch_bytes(const Workload& workload);

  void store(const GpuCache& cache, std::span<const Run> runs, const View& keys, const View& values);
  void attend(const GpuCache& cache, std::span<const Run> runs, const AttentionShape& shape, const View& queries,
              const View& out);
  void weigh(const GpuCache& cache, std::span<const Run> runs, const AttentionShape& shape, const View& queries,
             const View& weights, const View& summaries);
  void copy_page(const GpuCache& cache, int from, int to);

 private:
  Recorder& recorder_;
  Scratch partials_;  // each span's result, until they are merged
};

}  // namespace caravan::vulkan
