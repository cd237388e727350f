#pragma once

// GCC 12 warns about the deliberately undefined operands inside its own intrinsics.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "cpu/simd/vectors.h"

namespace caravan::cpu {
namespace {

inline constexpr bool kUnsignedWeights = true;
inline constexpr int kTileVectors = 2;
inline constexpr int kTileTokens = 6;
inline constexpr int kDirectTokens = 6;
inline constexpr int kFloatTileTokens = 12;
inline constexpr int kAttentionVectors = 4;

CARAVAN_INLINE Floats fma(Floats left, Floats right, Floats addend) { return _mm512_fmadd_ps(left, right, addend); }
CARAVAN_INLINE Floats maximum(Floats left, Floats right) { return _mm512_max_ps(left, right); }
CARAVAN_INLINE Floats minimum(Floats left, Floats right) { return _mm512_min_ps(left, right); }
CARAVAN_INLINE Ints nearest(Floats values) { return as<Ints>(_mm512_cvtps_epi32(values)); }

CARAVAN_INLINE Floats load_f16(const void* address) { return _mm512_cvtph_ps(load<__m256i>(address)); }
CARAVAN_INLINE Floats splat_f16(const void* address) {
  return _mm512_cvtph_ps(_mm256_set1_epi16(load<int16_t>(address)));
}
CARAVAN_INLINE Words load_u16(const void* address) { return as<Words>(_mm512_cvtepu16_epi32(load<__m256i>(address))); }
CARAVAN_INLINE Words load_u8(const void* address) { return as<Words>(_mm512_cvtepu8_epi32(load<__m128i>(address))); }
CARAVAN_INLINE Ints load_i8(const void* address) { return as<Ints>(_mm512_cvtepi8_epi32(load<__m128i>(address))); }
CARAVAN_INLINE void store_f16(void* address, Floats values) {
  store(address, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
CARAVAN_INLINE void store_i8(void* address, Ints values) { store(address, _mm512_cvtepi32_epi8(as<__m512i>(values))); }

CARAVAN_INLINE Words look_up(const uint8_t (&table)[16], Words indices) {
  return as<Words>(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), as<__m512i>(indices)));
}

CARAVAN_INLINE Floats as_factor(float value) { return splat(value); }

// Adds to each lane the dot product of its four bytes. With the intrinsic, GCC copies every sum there and back.
// Unless the products are volatile, it also moves them behind a whole block's prefetches, which then come in bursts.
CARAVAN_INLINE void add_dots(Ints& sums, Words unsigned_bytes, Words signed_bytes) {
  Ints result = sums;
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(result) : "v"(unsigned_bytes), "v"(signed_bytes));
  sums = result;
}

template <int kFirst, int kCount, Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void add_products(Ints (&sums)[kVectors][kTokens], const WeightGroup<kScheme>* weights,
                                 const auto* activations) {
  CARAVAN_UNROLL for (int word = kFirst; word < kFirst + kCount; ++word) {
    CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
      if constexpr (kVectors == 1) {
        // With one user, the broadcast is cheaper as part of the product.
        Ints sum = sums[0][token];
        asm volatile("vpdpbusd %2%{1to16%}, %1, %0"
                     : "+v"(sum)
                     : "v"(weights->quants[word]),
                       "m"(*reinterpret_cast<const int8_t(*)[4]>(activations[token].quants + 4 * word)));
        sums[0][token] = sum;
        continue;
      }
      const auto four = as<Words>(splat(load<int32_t>(activations[token].quants + 4 * word)));
      CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        add_dots(sums[vector][token], weights[vector].quants[word], four);
      }
    }
  }
}

}  // namespace
}  // namespace caravan::cpu
