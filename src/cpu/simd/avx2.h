#pragma once

// AVX2, and AVX-VNNI, which adds one instruction to it.

#include <immintrin.h>

#include "cpu/simd/vectors.h"

namespace caravan::cpu {
namespace {

#ifdef CARAVAN_ISA_avx_vnni
inline constexpr bool kUnsignedWeights = true;
inline constexpr int kDirectTokens = 2;
#else
inline constexpr bool kUnsignedWeights = false;
inline constexpr int kDirectTokens = 4;
#endif
inline constexpr int kTileVectors = 2;
inline constexpr int kTileTokens = 4;
inline constexpr int kFloatTileTokens = 6;
inline constexpr int kAttentionVectors = 2;

CARAVAN_INLINE Floats fma(Floats left, Floats right, Floats addend) { return _mm256_fmadd_ps(left, right, addend); }
CARAVAN_INLINE Floats maximum(Floats left, Floats right) { return _mm256_max_ps(left, right); }
CARAVAN_INLINE Floats minimum(Floats left, Floats right) { return _mm256_min_ps(left, right); }
CARAVAN_INLINE Ints nearest(Floats values) { return as<Ints>(_mm256_cvtps_epi32(values)); }

CARAVAN_INLINE Floats load_f16(const void* address) { return _mm256_cvtph_ps(load<__m128i>(address)); }
CARAVAN_INLINE Floats splat_f16(const void* address) { return _mm256_cvtph_ps(_mm_set1_epi16(load<int16_t>(address))); }
CARAVAN_INLINE Words load_u16(const void* address) { return as<Words>(_mm256_cvtepu16_epi32(load<__m128i>(address))); }
CARAVAN_INLINE Words load_u8(const void* address) { return as<Words>(_mm256_cvtepu8_epi32(_mm_loadu_si64(address))); }
CARAVAN_INLINE Ints load_i8(const void* address) { return as<Ints>(_mm256_cvtepi8_epi32(_mm_loadu_si64(address))); }
CARAVAN_INLINE void store_f16(void* address, Floats values) {
  store(address, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
CARAVAN_INLINE void store_i8(void* address, Ints values) {
  const auto both = as<__m256i>(values);
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
  _mm_storeu_si64(address, _mm_packs_epi16(shorts, shorts));
}

CARAVAN_INLINE Words look_up(const uint8_t (&table)[16], Words indices) {
  return as<Words>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), as<__m256i>(indices)));
}

CARAVAN_INLINE Floats as_factor(float value) { return splat(value); }

#ifdef CARAVAN_ISA_avx_vnni

template <int kFirst, int kCount, Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void add_products(Ints (&sums)[kVectors][kTokens], const WeightGroup<kScheme>* weights,
                                 const auto* activations) {
  CARAVAN_UNROLL for (int word = kFirst; word < kFirst + kCount; ++word) {
    CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
      const Ints four = splat(load<int32_t>(activations[token].quants + 4 * word));
      CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        Ints sum = sums[vector][token];
        asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights[vector].quants[word]), "x"(four));
        sums[vector][token] = sum;
      }
    }
  }
}

#else

// Sums of neighbouring byte products, in 16 bits. The instruction wants its first factor unsigned.
template <Scheme kScheme>
CARAVAN_INLINE __m256i pair_products(Words quants, __m256i four) {
  const auto weights = as<__m256i>(quants);
  if constexpr (kScheme.largest != kSignedBytes) return _mm256_maddubs_epi16(weights, four);
  return _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(four, weights));
}

template <int kFirst, int kCount, Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void add_products(Ints (&sums)[kVectors][kTokens], const WeightGroup<kScheme>* weights,
                                 const auto* activations) {
  // Or the compiler copies every word of the activations to the stack, to share them between vectors of rows.
  if constexpr (kVectors == 1 && kTokens > 1) asm volatile("" : "+r"(activations));
  // How many words' products fit in 16 bits before they must be widened.
  constexpr int kFitting = kScheme.largest < 16 ? 8 : kScheme.largest < 32 ? 4 : kScheme.largest < 64 ? 2 : 1;
  constexpr bool kShortStart = kStartsInShorts<kScheme>;
  constexpr int kRun = kFitting < kCount && !kShortStart ? kFitting : kCount;
  CARAVAN_UNROLL for (int first = kFirst; first < kFirst + kCount; first += kRun) {
    __m256i shorts[kVectors][kTokens];
    CARAVAN_UNROLL for (int word = first; word < first + kRun; ++word) {
      CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
        const __m256i four = _mm256_set1_epi32(load<int32_t>(activations[token].quants + 4 * word));
        CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          __m256i sum = pair_products<kScheme>(weights[vector].quants[word], four);
          if (word > first) sum = _mm256_add_epi16(sum, shorts[vector][token]);
          if (word == first && kShortStart) sum = _mm256_add_epi16(sum, as<__m256i>(sums[vector][token]));
          // The empty statements keep the compiler from putting off the sums and spilling the products.
          asm volatile("" : "+x"(sum));
          shorts[vector][token] = sum;
          if (word < first + kRun - 1) continue;
          Ints wide = as<Ints>(_mm256_madd_epi16(sum, _mm256_set1_epi16(1)));
          if (!kShortStart) wide += sums[vector][token];
          asm volatile("" : "+x"(wide));
          sums[vector][token] = wide;
        }
      }
    }
  }
}

#endif

}  // namespace
}  // namespace caravan::cpu
