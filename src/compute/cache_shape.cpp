#include "compute/cache_shape.h"

#include "quant/types.h"

namespace caravan {

size_t head_page_bytes(const CacheShape& shape) {
  const int padded = (shape.head_size + 31) / 32 * 32;
  return kPageTokens * row_bytes(shape.type == KvType::f16 ? WeightType::f16 : WeightType::q8_0, padded);
}

size_t page_bytes(const CacheShape& shape) { return 2 * head_page_bytes(shape) * shape.kv_heads; }

}  // namespace caravan
