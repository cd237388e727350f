#pragma once

// How one head's keys and values lie in a page. Keys are [dimension][token] and values [token][dimension], so that
// both products of attention are a row of floats times a matrix whose columns are the lanes.

#include "cpu/simd/simd.h"

namespace caravan::cpu {
namespace {

template <KvType kType>
struct Page;

template <>
struct Page<KvType::f16> {
  static constexpr int kValueBytes = 2;

  CARAVAN_INLINE static Floats keys(const std::byte* page, int /*size*/, int dimension, int token) {
    return load_f16(page + 2 * (static_cast<ptrdiff_t>(dimension) * kPageTokens + token));
  }
  CARAVAN_INLINE static Floats values(const std::byte* page, int size, int token, int dimension) {
    return load_f16(page + 2 * (static_cast<ptrdiff_t>(token) * size + dimension));
  }

  static void write(const float* key, const float* value, int size, int slot, std::byte* keys, std::byte* values) {
    // Stale slots are multiplied by a weight of zero, so they must stay finite.
    const auto finite = [](const float* address) {
      return minimum(maximum(load<Floats>(address), splat(-65504.0F)), splat(65504.0F));
    };
    for (int first = 0; first < size; first += kLanes) {
      uint16_t halves[kLanes];
      store_f16(halves, finite(key + first));
      for (int lane = 0; lane < kLanes; ++lane) store(keys + 2 * ((first + lane) * kPageTokens + slot), halves[lane]);
      store_f16(values + 2 * (slot * size + first), finite(value + first));
    }
  }
};

// The bytes come first, and then a half for each token and 32 dimensions, as [group][token].
template <>
struct Page<KvType::q8_0> {
  static constexpr int kValueBytes = 1;

  CARAVAN_INLINE static ptrdiff_t scale_offset(int size, int dimension, int token) {
    return size * kPageTokens + 2 * (static_cast<ptrdiff_t>(dimension >> 5) * kPageTokens + token);
  }
  CARAVAN_INLINE static Floats keys(const std::byte* page, int size, int dimension, int token) {
    return to_floats(load_i8(page + static_cast<ptrdiff_t>(dimension) * kPageTokens + token)) *
           load_f16(page + scale_offset(size, dimension, token));
  }
  CARAVAN_INLINE static Floats values(const std::byte* page, int size, int token, int dimension) {
    return to_floats(load_i8(page + static_cast<ptrdiff_t>(token) * size + dimension)) *
           splat_f16(page + scale_offset(size, dimension, token));
  }

  static void quantize(const float* group, int8_t* quants, std::byte* scale) {
    uint16_t halves[kLanes];
    store_f16(halves, minimum(splat(largest_magnitude(group) / 127), splat(65504.0F)));
    store(scale, halves[0]);
    const float stored = load_f16(halves)[0];
    const float inverse = stored > 0 ? 1 / stored : 0;
    for (int first = 0; first < kGroupValues; first += kLanes) {
      const Floats scaled = load<Floats>(group + first) * inverse;
      store_i8(quants + first, nearest(minimum(maximum(scaled, splat(-127.0F)), splat(127.0F))));
    }
  }

  static void write(const float* key, const float* value, int size, int slot, std::byte* keys, std::byte* values) {
    for (int first = 0; first < size; first += kGroupValues) {
      int8_t quants[kGroupValues];
      quantize(key + first, quants, keys + scale_offset(size, first, slot));
      for (int index = 0; index < kGroupValues; ++index)
        store(keys + (first + index) * kPageTokens + slot, quants[index]);
      quantize(value + first, reinterpret_cast<int8_t*>(values) + slot * size + first,
               values + scale_offset(size, first, slot));
    }
  }
};

}  // namespace
}  // namespace caravan::cpu
