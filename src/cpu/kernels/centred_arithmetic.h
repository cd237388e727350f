#pragma once

// The arithmetic for many tokens on ARM, where every vector instruction competes with the dot products for the same
// pipes. Expanded weights lose their offset, so all sums start alike, and they start from the bits of a float, so none
// needs converting. The results are exactly those of the plain arithmetic, which still serves a few tokens.

#include "cpu/kernels/plain_arithmetic.h"

namespace caravan::cpu {
namespace {

inline constexpr Ints kSumStart = __builtin_bit_cast(int32_t, kSumBase) - Ints{};
inline constexpr Ints kSumStarts[2] = {kSumStart, kSumStart};

template <Scheme kScheme>
struct CentredWeights : WeightGroup<kScheme> {
  Floats base;  // -kSumBase * the first scale, which is exact
};

template <Scheme kScheme>
CARAVAN_INLINE void expand_group(WeightGroup<kScheme> weights, CentredWeights<kScheme>& out) {
  CARAVAN_UNROLL for (int word = 0; word < kGroupWords; ++word) {
    weights.quants[word] = as<Words>(as<uint8x16_t>(weights.quants[word]) - static_cast<uint8_t>(kScheme.offset));
  }
  arrange(weights.quants);
  expand_group(weights, static_cast<WeightGroup<kScheme>&>(out));
  out.base = weights.factors[0] * -kSumBase;
}

template <int kPart, Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void add_centred_part(Floats (&totals)[kVectors][kTokens], Floats (&products)[kVectors][kTokens],
                                     const CentredWeights<kScheme>* weights, const auto* activations) {
  constexpr int kWords = kGroupWords / kScheme.parts;
  constexpr int kAbove = kScheme.largest - kScheme.offset;
  Ints sums[kVectors][kTokens];
  CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) load_copies(sums[vector], kSumStarts);
  add_arranged_products<kPart * kWords, kWords, (kAbove > kScheme.offset ? kAbove : kScheme.offset)>(sums, weights,
                                                                                                     activations);
  CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
    const CentredWeights<kScheme>& group = weights[vector];
    const Floats scale = group.factors[kPart];
    CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
      const auto raised = as<Floats>(sums[vector][token]);
      Floats& product = products[vector][token];
      product = kPart == 0 ? fma(raised, scale, load_copy(group.base)) : fma(raised - kSumBase, scale, product);
      finish_part<kPart>(totals[vector][token], product, group, activations[token]);
    }
  }
}

template <Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void accumulate(Floats (&totals)[kVectors][kTokens], const CentredWeights<kScheme>* weights,
                               const auto* activations) {
  Floats products[kVectors][kTokens];
  add_centred_part<0>(totals, products, weights, activations);
  if constexpr (kScheme.parts == 2) add_centred_part<1>(totals, products, weights, activations);
}

template <Scheme kScheme>
struct CentredArithmetic : PlainArithmetic<kScheme> {
  using Expanded = CentredWeights<kScheme>;
};

}  // namespace
}  // namespace caravan::cpu
