#include "runtime/footprint.h"

#include <algorithm>

#include "cpu/cpu_backend.h"
#include "model/shard.h"

namespace caravan {
namespace {

MatrixShape whole_shape(const ModelSpec& spec, const TensorSpec& tensor, WeightType type) {
  return {type, static_cast<int>(length_of(spec, tensor.layer, tensor.rows)),
          static_cast<int>(length_of(spec, tensor.layer, tensor.columns)), std::max(1, tensor.experts)};
}

}  // namespace

uint64_t resident_bytes(const ModelSpec& spec, const TensorSpec& tensor, WeightType type) {
  if (!tensor.is_matrix()) return length_of(spec, tensor.layer, tensor.columns) * sizeof(float);
  return cpu::matrix_bytes(whole_shape(spec, tensor, type));
}

uint64_t resident_bytes(const ModelSpec& spec, const Slice& slice, const TensorSpec& tensor, WeightType type) {
  if (!holds(slice, spec, tensor)) return 0;
  if (!tensor.is_matrix()) return cut(slice, spec, tensor.layer, tensor.columns).size() * sizeof(float);
  return cpu::matrix_bytes(held_shape(slice, spec, tensor, type));
}

uint64_t bytes_per_token(const ModelSpec& spec, const TensorSpec& tensor, WeightType type) {
  if (tensor.role == Role::embedding && !spec.tied_output) return 0;
  const uint64_t bytes = resident_bytes(spec, tensor, type);
  return tensor.experts == 0 ? bytes : bytes / tensor.experts * spec.layers[tensor.layer].experts.used;
}

uint64_t streaming_bytes(const ModelSpec& spec, const TensorSpec& tensor, WeightType type, int threads) {
  return cpu::streaming_bytes(whole_shape(spec, tensor, type), threads);
}

Workload workload_of(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors, const Capacity& capacity) {
  // The experts' scratch covers the router.
  const bool float_weights = std::ranges::any_of(tensors, [](const auto& entry) {
    return entry.second.shape.size() > 1 && !is_quantized(entry.second.type) &&
           !entry.first.ends_with("ffn_gate_inp.weight");
  });
  Workload workload{capacity.batch_rows, spec.width, 0, 0, float_weights};
  for (int index = slice.layers.begin; index < slice.layers.end; ++index) {
    const LayerSpec& layer = spec.layers[index];
    workload.width = std::max(workload.width, slice.part(index).heads.size() * layer.head_size);
    workload.channels = std::max(workload.channels, slice.part(index).channels.size());
    workload.head_size = std::max(workload.head_size, layer.head_size);
    workload.heads = std::max(workload.heads, slice.part(index).heads.size());
    workload.experts = std::max(workload.experts, layer.experts.count);
    workload.used_experts = std::max(workload.used_experts, layer.experts.used);
  }
  workload.context = capacity.context;
  workload.read_floats = Shard::most_read_floats(spec, slice, capacity);
  return workload;
}

uint64_t working_bytes(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors, const Capacity& capacity,
                       int threads) {
  return Shard::buffer_bytes(spec, slice, capacity) +
         cpu::scratch_bytes(workload_of(spec, slice, tensors, capacity), threads);
}

std::vector<LayerCache> caches_of(const ModelSpec& spec, const Slice& slice, KvType kv, std::span<const int> pages) {
  const std::vector<int> windows = cache_windows(spec);
  std::vector<LayerCache> caches;
  for (int index = slice.layers.begin; index < slice.layers.end; ++index) {
    const LayerSpec& layer = spec.layers[index];
    const size_t group = std::ranges::find(windows, layer.window) - windows.begin();
    caches.push_back({{kv, kv_heads_of(layer, slice.part(index).heads).size(), layer.head_size}, pages[group]});
  }
  return caches;
}

uint64_t cache_bytes(const ModelSpec& spec, const Slice& slice, KvType kv, std::span<const int> pages,
                     uint64_t granule) {
  uint64_t total = 0;
  for (const LayerCache& cache : caches_of(spec, slice, kv, pages)) {
    total += (cache.pages * page_bytes(cache.shape) + granule - 1) / granule * granule;
  }
  return total;
}

}  // namespace caravan
