#pragma once

#include <cstddef>

namespace caravan {

inline constexpr int kPageTokens = 64;

constexpr int pages_for(int tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

enum class KvType { f16, q8_0 };

// One layer's key-value cache.
struct CacheShape {
  KvType type = KvType::f16;
  int kv_heads = 0;
  int head_size = 0;
};

// The keys, or the values, of one head in one page. A head is padded to a multiple of 32.
size_t head_page_bytes(const CacheShape& shape);
size_t page_bytes(const CacheShape& shape);

}  // namespace caravan
