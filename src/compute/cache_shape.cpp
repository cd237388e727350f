#include "compute/cache_shape.h"

#include "quant/types.h"

namespace caravan {
namespace {

int padded(int size) { return (size + 31) / 32 * 32; }

}  // namespace

StateLayout state_layout(const CacheShape& shape) {
  StateLayout layout{padded(shape.head_size), padded(shape.delta.value_size)};
  layout.channels = 2 * layout.key_size + shape.delta.group * layout.value_size;
  layout.keys = (shape.delta.taps - 1 + kChunkTokens) * layout.channels;
  layout.decays = layout.keys + layout.key_size * kChunkTokens;
  layout.changes = layout.decays + kChunkTokens;
  layout.state = layout.changes + kChunkTokens * layout.value_size;
  layout.value_head_floats = layout.state + layout.key_size * layout.value_size - layout.decays;
  layout.floats = layout.decays + static_cast<size_t>(shape.delta.group) * layout.value_head_floats;
  return layout;
}

size_t head_page_bytes(const CacheShape& shape) {
  return kPageTokens *
         row_bytes(shape.type == KvType::f16 ? WeightType::f16 : WeightType::q8_0, padded(shape.head_size));
}

size_t page_bytes(const CacheShape& shape) {
  return (shape.is_recurrent() ? state_layout(shape).floats * sizeof(float) : 2 * head_page_bytes(shape)) *
         shape.kv_heads;
}

}  // namespace caravan
