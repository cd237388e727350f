#pragma once

// What a slice of a model takes on a GPU. footprint.h has the same for the CPU.

#include <cstdint>

#include "compute/workload.h"
#include "model/batch.h"
#include "model/slice.h"
#include "vulkan/gpu.h"

namespace caravan {

struct GpuFootprint {
  uint64_t weights = 0;
  uint64_t cache = 0;    // all taken at load
  uint64_t working = 0;  // a batch's rows, and the shaders' scratch
  uint64_t host = 0;     // in the machine's own memory: the staging buffers and the driver
  Workload workload;
  bool is_allowed = true;  // by the device's limits, whatever its memory
  uint64_t states = 0;     // the recurrent part of `cache`

  uint64_t keys_and_values() const { return cache - states; }
  uint64_t on_device() const { return weights + cache + working; }
};

// `tensors` has the types in memory.
GpuFootprint gpu_footprint(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors, KvType kv,
                           const Capacity& capacity, const vulkan::GpuLimits& limits);
// What is free on it, less headroom for the display, the driver and the allocator's padding.
uint64_t gpu_budget(const vulkan::Gpu& gpu);

}  // namespace caravan
