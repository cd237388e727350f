#pragma once

// ARMv8.0, which has no dot product: bytes are multiplied into 16 bits and summed there for as long as they fit.

#include "cpu/simd/neon.h"

namespace caravan::cpu {
namespace {

inline constexpr int kTileVectors = 2;
inline constexpr int kTileTokens = 2;
inline constexpr int kDirectTokens = 2;

// A sum of products for each byte of a vector of quants.
struct ByteSums {
  int16x8_t low;   // rows 0 and 1
  int16x8_t high;  // rows 2 and 3
};

CARAVAN_INLINE void multiply_bytes(ByteSums& sums, bool first, Words quants, Ints four) {
  const auto left = as<int8x16_t>(quants);
  const auto right = as<int8x16_t>(four);
  sums.low = in_order(first ? vmull_s8(vget_low_s8(left), vget_low_s8(right))
                            : vmlal_s8(sums.low, vget_low_s8(left), vget_low_s8(right)));
  sums.high = in_order(first ? vmull_high_s8(left, right) : vmlal_high_s8(sums.high, left, right));
}

CARAVAN_INLINE Ints add_pairs(Ints sums, int16x8_t shorts) { return in_order(vpadalq_s16(sums, shorts)); }

// For quants of at most kMagnitude either side of zero.
template <int kFirst, int kCount, int kMagnitude, int kVectors, int kTokens>
CARAVAN_INLINE void add_widened(Ints (&sums)[kVectors][kTokens], const auto* weights, const auto* activations) {
  // Narrow quants leave room to add neighbours in 16 bits. Whole bytes are widened after two products.
  constexpr bool kNarrow = kMagnitude <= 64;
  constexpr int kRun = kMagnitude <= 16 && kCount == 8 ? 8 : kMagnitude <= 32 ? 4 : 2;
  Ints lows[kVectors][kTokens];
  Ints highs[kVectors][kTokens];
  CARAVAN_UNROLL for (int first = kFirst; first < kFirst + kCount; first += kRun) {
    CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
      ByteSums runs[kVectors];
      CARAVAN_UNROLL for (int word = first; word < first + kRun; ++word) {
        const Ints four = splat(load<int32_t>(activations[token].quants + 4 * word));
        CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          multiply_bytes(runs[vector], word == first, weights[vector].quants[word], four);
        }
      }
      CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        const ByteSums& run = runs[vector];
        if constexpr (kNarrow) {
          sums[vector][token] = add_pairs(sums[vector][token], vpaddq_s16(run.low, run.high));
        } else {
          Ints& low = lows[vector][token];
          Ints& high = highs[vector][token];
          low = first == kFirst ? as<Ints>(vpaddlq_s16(run.low)) : add_pairs(low, run.low);
          high = first == kFirst ? as<Ints>(vpaddlq_s16(run.high)) : add_pairs(high, run.high);
          if (first + kRun == kFirst + kCount) sums[vector][token] += vpaddq_s32(low, high);
        }
      }
    }
  }
}

template <int kFirst, int kCount, Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void add_products(Ints (&sums)[kVectors][kTokens], const WeightGroup<kScheme>* weights,
                                 const auto* activations) {
  add_widened<kFirst, kCount, kScheme.largest>(sums, weights, activations);
}

CARAVAN_INLINE void arrange(Words (&/*quants*/)[kGroupWords]) {}

template <int kFirst, int kCount, int kMagnitude>
CARAVAN_INLINE void add_arranged_products(auto& sums, const auto* weights, const auto* activations) {
  add_widened<kFirst, kCount, kMagnitude>(sums, weights, activations);
}

}  // namespace
}  // namespace caravan::cpu
