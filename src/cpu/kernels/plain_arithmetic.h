#pragma once

// How int8 activations are made, and how a group of them meets a group of weights.

#include "cpu/simd/simd.h"

namespace caravan::cpu {
namespace {

inline constexpr int kGroupVectors = kGroupValues / kLanes;
// An integer sum that starts from the bits of this float is that float plus the sum, and needs no conversion.
inline constexpr float kSumBase = 0x1.8p23F;

// Fills `group` with levels from -kTop to kTop, and leaves them in `levels` too.
template <int kTop, int kOffset, bool kSums, bool kShorts = false, int kParts>
CARAVAN_INLINE void encode_group(const float* values, ActivationGroup<kParts>& group, Ints (&levels)[kGroupVectors]) {
  const float top = largest_magnitude(values);
  group.scale = top * (1.0F / kTop);
  const float inverse = top > 1e-30F ? kTop / top : 0;
  Words sums[kParts] = {};
  CARAVAN_UNROLL for (int vector = 0; vector < kGroupVectors; ++vector) {
    levels[vector] = nearest(load<Floats>(values + vector * kLanes) * inverse);
    store_i8(group.quants + vector * kLanes, levels[vector]);
    sums[vector * kParts / kGroupVectors] += as<Words>(levels[vector]);
  }
  CARAVAN_UNROLL for (int part = 0; part < kParts; ++part) {
    if constexpr (kSums) {
      group.parts[part].sum = static_cast<float>(as<int32_t>(lane_sum(sums[part])));
    } else if constexpr (kShorts) {
      // The last two values of each word count in the high half, which gets back what the low one borrows.
      const uint32_t both = -kOffset * lane_sum(sums[part] << as<Words>((lane_numbers() & 2) * 8));
      group.parts[part].start = as<int32_t>(both + (both & 0x8000) * 2);
    } else {
      group.parts[part].start = as<int32_t>(-kOffset * lane_sum(sums[part]));
    }
  }
}

template <int kParts, int kOffset, bool kSums, bool kShorts>
void encode_plain(const float* values, int groups, std::byte* out, size_t stride) {
  for (int index = 0; index < groups; ++index, values += kGroupValues, out += stride) {
    Ints levels[kGroupVectors];
    encode_group<127, kOffset, kSums, kShorts>(values, *reinterpret_cast<ActivationGroup<kParts>*>(out), levels);
  }
}

// `products` are the exact dot products of a group's parts up to kPart, times the weights' scales. They gain this
// part's minimum, and after the last part they go into the total.
template <int kPart, Scheme kScheme>
CARAVAN_INLINE void finish_part(Floats& total, Floats& products, const WeightGroup<kScheme>& weights,
                                const ActivationGroup<kScheme.parts>& activations) {
  if constexpr (kScheme.minimums) {
    products = fma(weights.factors[kScheme.parts + kPart], as_factor(activations.parts[kPart].sum), products);
  }
  if constexpr (kPart + 1 == kScheme.parts) total = fma(products, as_factor(activations.scale), total);
}

template <int kPart, Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void add_part(Floats (&totals)[kVectors][kTokens], Floats (&products)[kVectors][kTokens],
                             const WeightGroup<kScheme>* weights, const auto* activations) {
  constexpr int kWords = kGroupWords / kScheme.parts;
  Ints sums[kVectors][kTokens];
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      sums[vector][token] = kScheme.offset == 0 ? Ints{} : splat(activations[token].parts[kPart].start);
    }
  }
  add_products<kPart * kWords, kWords>(sums, weights, activations);
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      const Floats dots = to_floats(sums[vector][token]);
      const Floats scale = weights[vector].factors[kPart];
      Floats& product = products[vector][token];
      product = kPart == 0 ? dots * scale : fma(dots, scale, product);
      finish_part<kPart>(totals[vector][token], product, weights[vector], activations[token]);
    }
  }
}

// Adds one group to a tile of totals: a vector of rows for each of `weights`, by a token for each of `activations`.
template <Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void accumulate(Floats (&totals)[kVectors][kTokens], const WeightGroup<kScheme>* weights,
                               const auto* activations) {
  Floats products[kVectors][kTokens];
  add_part<0>(totals, products, weights, activations);
  if constexpr (kScheme.parts == 2) add_part<1>(totals, products, weights, activations);
}

template <Scheme kScheme>
CARAVAN_INLINE void expand_group(const WeightGroup<kScheme>& weights, WeightGroup<kScheme>& out) {
  // A plain assignment would go through the stack.
  CARAVAN_UNROLL for (int word = 0; word < kGroupWords; ++word) out.quants[word] = weights.quants[word];
  CARAVAN_UNROLL for (size_t index = 0; index < sizeof weights.factors / sizeof(Floats); ++index) {
    out.factors[index] = weights.factors[index];
  }
}

// An arithmetic names its encoded activations, and the form in which weights wait for many tokens.
template <Scheme kScheme>
struct PlainArithmetic {
  using Activations = ActivationGroup<kScheme.parts>;
  using Expanded = WeightGroup<kScheme>;
  static constexpr int kTop = 127;
  static constexpr auto kEncode =
      encode_plain<kScheme.parts, kScheme.offset, kScheme.minimums, kStartsInShorts<kScheme>>;
};

}  // namespace
}  // namespace caravan::cpu
