#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/file.h"
#include "compute/backend.h"
#include "compute/workload.h"
#include "vulkan/gpu.h"

namespace caravan::vulkan {

// Totals since the back end was made.
struct Counters {
  uint64_t submissions = 0;
  uint64_t allocations = 0;
  uint64_t dispatches = 0;
  uint64_t weight_bytes = 0;  // what the products' workgroups cover; each choice of an expert counts in full
  uint64_t downloaded_bytes = 0;
};

// Operations are recorded, and `read` submits them, even for no floats. It gives a copy, so changes need a `write`.
// No memory, a lost device and a step that hangs throw an Error that names the device and the cause; after the last
// two, so does every call.
class GpuBackend : public Backend {
 public:
  virtual Counters counters() const = 0;
  // Reads all of a buffer on the device and does nothing with it: what its memory can deliver.
  virtual void sweep(const Buffer& buffer) = 0;
};

struct BackendOptions {
  Workload workload;    // its scratch is allocated at once; larger operations make it grow
  int threads = 1;      // that read and pack weights
  Path pipeline_cache;  // a file of compiled shaders; may be empty, missing, damaged or unwritable
};

std::unique_ptr<GpuBackend> make_backend(const Gpu& gpu, const BackendOptions& options = {});

// What the planner needs to know. A buffer takes its floats. A cache takes all its pages at once.
size_t matrix_bytes(const MatrixShape& shape);
size_t cache_bytes(const CacheShape& shape, int pages);
size_t scratch_bytes(const Workload& workload);
// In the machine's own memory, without what the driver takes.
size_t staging_bytes(const Workload& workload);
// Whether the device's limits allow it, whatever its memory.
bool allows(const GpuLimits& limits, const Workload& workload);
bool allows(const GpuLimits& limits, const CacheShape& shape, int pages);

}  // namespace caravan::vulkan
