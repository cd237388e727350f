#pragma once

#include <array>
#include <span>

#include "compute/workload.h"
#include "vulkan/resources.h"

namespace caravan::vulkan {

// The gated delta rule.
class Recurrence {
 public:
  Recurrence(Recorder& recorder, const Workload& workload);

  // Of each of its buffers.
  static std::array<uint64_t, 2> scratch_bytes(const CacheShape& shape, uint64_t rows);

  void run(const GpuCache& cache, std::span<const Run> runs, const DeltaRule& rule, const View& out);

 private:
  Recorder& recorder_;
  Scratch mixed_;    // the inputs, convolved
  Scratch factors_;  // [row][value head][decay, strength]
};

}  // namespace caravan::vulkan
