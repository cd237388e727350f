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

uint64_t resident_bytes(const ModelSpec& spec, const Slice& slice, const TensorSpec& tensor, WeightType type) {
  if (!holds(slice, spec, tensor)) return 0;
  if (!tensor.is_matrix()) return held_floats(slice, spec, tensor) * sizeof(float);
  return cpu::matrix_bytes(held_shape(slice, spec, tensor, type));
}

uint64_t bytes_per_token(const ModelSpec& spec, const TensorSpec& tensor, WeightType type) {
  if (is_looked_up(spec, tensor)) return 0;
  const uint64_t bytes = resident_bytes(spec, Slice::whole(spec), tensor, type);
  if (tensor.experts == 0 && tensor.rows != Axis::held_experts) return bytes;
  const ExpertSpec& experts = spec.layers[tensor.layer].experts;
  return bytes / experts.count * experts.used;
}

uint64_t streaming_bytes(const ModelSpec& spec, const TensorSpec& tensor, WeightType type, int threads) {
  return cpu::streaming_bytes(whole_shape(spec, tensor, type), threads);
}

Workload workload_of(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors, const Capacity& capacity) {
  // The experts' scratch covers the router.
  const bool float_weights = std::ranges::any_of(tensors, [](const auto& entry) {
    const auto& [name, info] = entry;
    return info.shape.size() > 1 && !is_quantized(info.type) && name.ends_with(".weight") &&
           name.find("ffn_gate_inp") == std::string::npos && name.find("ssm_conv1d") == std::string::npos &&
           !name.starts_with("token_types");
  });
  Workload workload{capacity.batch_rows, std::max(spec.width, spec.layer_input_size), 0, 0, float_weights};
  for (int index = slice.layers.begin; index < slice.layers.end; ++index) {
    const LayerSpec& layer = spec.layers[index];
    const LayerSlice& part = slice.part(index);
    workload.width = std::max(
        workload.width, cut(slice, spec, index, layer.is_recurrent() ? Axis::delta_values : Axis::queries).size());
    workload.channels = std::max({workload.channels, part.channels.size(), part.shared_channels.size()});
    if (layer.is_recurrent()) {
      const CacheShape shape = cache_shape_of(slice, spec, index, KvType::f16);
      if (page_bytes(shape) >= page_bytes(workload.recurrent)) workload.recurrent = shape;
    } else {
      workload.head_size = std::max(workload.head_size, layer.head_size);
      workload.heads = std::max(workload.heads, part.heads.size());
    }
    workload.experts = std::max(workload.experts, layer.experts.count);
    workload.used_experts = std::max(workload.used_experts, layer.experts.used);
  }
  workload.context = capacity.context;
  workload.read_floats = Shard::most_read_floats(spec, slice, capacity);
  workload.widest_rows = Shard::widest_rows(spec, slice);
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
    if (layer.has_cache()) caches.push_back({cache_shape_of(slice, spec, index, kv), pages[group]});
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
