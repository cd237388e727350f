#pragma once

#include <cstring>

#include "base/pages.h"
#include "compute/backend.h"

namespace caravan::cpu {

// Laid out [page][KV head][keys, then values], or [page][key head][StateLayout].
class PagedCache final : public Cache {
 public:
  PagedCache(const CacheShape& cache_shape, int pages)
      : shape(cache_shape),
        values_offset(head_page_bytes(shape)),
        head_bytes_(shape.kv_heads == 0 ? 0 : page_bytes(shape) / shape.kv_heads),
        memory_(page_bytes(shape) * pages) {}

  std::byte* keys(int page, int head) const {
    return memory_.data() + (static_cast<size_t>(page) * shape.kv_heads + head) * head_bytes_;
  }
  float* state(int page, int head) const { return reinterpret_cast<float*>(keys(page, head)); }
  void copy_page(int from, int to) const {
    if (shape.kv_heads > 0) std::memcpy(keys(to, 0), keys(from, 0), page_bytes(shape));
  }

  const CacheShape shape;
  const size_t values_offset;

 private:
  size_t head_bytes_;
  Pages memory_;
};

}  // namespace caravan::cpu
