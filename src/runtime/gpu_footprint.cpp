#include "runtime/gpu_footprint.h"

#include <algorithm>

#include "model/shard.h"
#include "runtime/footprint.h"
#include "vulkan/vulkan_backend.h"

namespace caravan {
namespace {

// The driver's libraries, its shader compiler and the compiled shaders.
constexpr uint64_t kDriverBytes = uint64_t{192} << 20;
constexpr uint64_t kLeastHeadroomBytes = uint64_t{256} << 20;
constexpr uint64_t kHeadroomDivisor = 16;

}  // namespace

GpuFootprint gpu_footprint(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors, KvType kv,
                           const Capacity& capacity, const vulkan::GpuLimits& limits) {
  GpuFootprint bytes{.workload = workload_of(spec, slice, tensors, capacity)};
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    if (!holds(slice, spec, tensor)) continue;
    const WeightType type = tensors.at(tensor.name).type;
    bytes.weights += tensor.is_matrix() ? vulkan::matrix_bytes(held_shape(slice, spec, tensor, type))
                                        : resident_bytes(spec, slice, tensor, type);
  }
  bytes.is_allowed = vulkan::allows(limits, bytes.workload);
  for (const LayerCache& cache : caches_of(spec, slice, kv, capacity.pages)) {
    bytes.cache += vulkan::cache_bytes(cache.shape, cache.pages);
    if (cache.shape.is_recurrent()) bytes.states += vulkan::cache_bytes(cache.shape, cache.pages);
    bytes.is_allowed = bytes.is_allowed && vulkan::allows(limits, cache.shape, cache.pages);
  }
  bytes.working = Shard::buffer_bytes(spec, slice, capacity) + vulkan::scratch_bytes(bytes.workload);
  bytes.host = vulkan::staging_bytes(bytes.workload) + kDriverBytes;
  return bytes;
}

uint64_t gpu_budget(const vulkan::Gpu& gpu) {
  const uint64_t headroom =
      std::max(gpu.memory_bytes / kHeadroomDivisor, std::min(kLeastHeadroomBytes, gpu.memory_bytes / 4));
  return gpu.free_bytes - std::min(gpu.free_bytes, headroom);
}

}  // namespace caravan
