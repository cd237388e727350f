#pragma once

// What a model, or a slice of one, takes on the CPU back end.

#include <cstdint>
#include <span>
#include <vector>

#include "compute/workload.h"
#include "model/batch.h"
#include "model/slice.h"

namespace caravan {

// Of one weight, which may be a part of its stored tensor.
uint64_t resident_bytes(const ModelSpec& spec, const Slice& slice, const TensorSpec& tensor, WeightType type);
// What decoding one token reads of that: only the chosen experts, and nothing of an embedding that is not the output.
uint64_t bytes_per_token(const ModelSpec& spec, const TensorSpec& tensor, WeightType type);
// The scratch for using a matrix that stays on disk. Such matrices share it, so only the largest counts.
uint64_t streaming_bytes(const ModelSpec& spec, const TensorSpec& tensor, WeightType type, int threads);
// The largest operations of a slice, on any back end.
Workload workload_of(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors, const Capacity& capacity);
// Working rows, logits and the kernels' scratch. `tensors` has the types in memory.
uint64_t working_bytes(const ModelSpec& spec, const Slice& slice, const TensorTable& tensors, const Capacity& capacity,
                       int threads);

struct LayerCache {
  CacheShape shape;
  int pages = 0;
};
// For each layer of the slice, with so many pages in each group.
std::vector<LayerCache> caches_of(const ModelSpec& spec, const Slice& slice, KvType kv, std::span<const int> pages);
// The KV cache with so many pages in each group. Each layer's part is rounded up to `granule`.
uint64_t cache_bytes(const ModelSpec& spec, const Slice& slice, KvType kv, std::span<const int> pages,
                     uint64_t granule = 1);

}  // namespace caravan
