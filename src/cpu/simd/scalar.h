#pragma once

// The plain reference: no intrinsics, for any processor.

#include "cpu/simd/vectors.h"
#include "quant/half.h"

namespace caravan::cpu {
namespace {

inline constexpr bool kUnsignedWeights = false;
inline constexpr int kTileVectors = 1;
inline constexpr int kTileTokens = 2;
inline constexpr int kDirectTokens = 0;
inline constexpr int kFloatTileTokens = 4;
inline constexpr int kAttentionVectors = 2;

template <class Vector, class Lane>
CARAVAN_INLINE Vector from_lanes(Lane lane) {
  return Vector{lane(0), lane(1), lane(2), lane(3)};
}

template <class Narrow, class Vector>
CARAVAN_INLINE Vector widen(const void* address) {
  return from_lanes<Vector>([&](int lane) { return load<Narrow>(static_cast<const Narrow*>(address) + lane); });
}

CARAVAN_INLINE Floats fma(Floats left, Floats right, Floats addend) { return left * right + addend; }
CARAVAN_INLINE Floats maximum(Floats left, Floats right) { return left > right ? left : right; }
CARAVAN_INLINE Floats minimum(Floats left, Floats right) { return left < right ? left : right; }
// Floats near 1.5 * 2^23 are spaced by one, so the sum does the rounding.
CARAVAN_INLINE Ints nearest(Floats values) { return as<Ints>(as<Words>(values + 0x1.8p23F) - 0x4B400000); }

CARAVAN_INLINE Words load_u16(const void* address) { return widen<uint16_t, Words>(address); }
CARAVAN_INLINE Words load_u8(const void* address) { return widen<uint8_t, Words>(address); }
CARAVAN_INLINE Ints load_i8(const void* address) { return widen<int8_t, Ints>(address); }
inline Floats load_f16(const void* address) {
  const Words halves = load_u16(address);
  return from_lanes<Floats>([&](int lane) { return f16_to_float(halves[lane]); });
}
inline Floats splat_f16(const void* address) { return splat(f16_to_float(load<uint16_t>(address))); }
inline void store_f16(void* address, Floats values) {
  for (int lane = 0; lane < kLanes; ++lane) store(static_cast<uint16_t*>(address) + lane, float_to_f16(values[lane]));
}
CARAVAN_INLINE void store_i8(void* address, Ints values) {
  for (int lane = 0; lane < kLanes; ++lane) static_cast<int8_t*>(address)[lane] = static_cast<int8_t>(values[lane]);
}

inline Words look_up(const uint8_t (&table)[16], Words indices) {
  uint8_t bytes[sizeof indices];
  store(bytes, indices);
  for (uint8_t& byte : bytes) byte = table[byte];
  return load<Words>(bytes);
}

CARAVAN_INLINE Floats as_factor(float value) { return splat(value); }

template <int kFirst, int kCount, Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void add_products(Ints (&sums)[kVectors][kTokens], const WeightGroup<kScheme>* weights,
                                 const auto* activations) {
  using Shorts = int16_t __attribute__((vector_size(sizeof(Words))));
  for (int word = kFirst; word < kFirst + kCount; ++word) {
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
        // Two byte products fit in 16 bits, since an activation is never -128.
        const Words quants = weights[vector].quants[word];
        const auto four = as<Words>(splat(load<int32_t>(activations[token].quants + 4 * word)));
        const auto pairs = as<Words>((as<Shorts>(quants << 8) >> 8) * (as<Shorts>(four << 8) >> 8) +
                                     (as<Shorts>(quants) >> 8) * (as<Shorts>(four) >> 8));
        sums[vector][token] += (as<Ints>(pairs << 16) >> 16) + (as<Ints>(pairs) >> 16);
      }
    }
  }
}

}  // namespace
}  // namespace caravan::cpu
