#pragma once

// Winograd's inner product for 4-bit weights, on processors whose adders idle while their multipliers are busy:
//
//   w0 a0 + w1 a1 = (w0 + a1) (w1 + a0) - w0 w1 - a0 a1
//
// The last two terms are made once for a row and once for a token, so two additions replace a multiplication. The
// integers come out exactly as in the plain arithmetic, which still serves a few tokens from the same activations.

#include "cpu/kernels/plain_arithmetic.h"

namespace caravan::cpu {
namespace {

// With activations up to 120, w0 + 120 + a1 fits an unsigned byte and w1 - 8 + a0 a signed one.
inline constexpr int kPairedTop = 120;
inline constexpr int kSecondShift = 8;
// Word w pairs with word w + 4. With three pairs and two words left alone, adders and multipliers are equally busy.
inline constexpr int kPairs = 3;
inline constexpr int kHalfWords = kGroupWords / 2;

struct PairedActivations : ActivationGroup<1> {
  int32_t paired_start;
};

template <Scheme kScheme>
struct PairedWeights {
  WeightGroup<kScheme> shifted;
  Ints start;
  Floats base;  // -kSumBase * scale, which is exact
};

template <int kOffset, bool kSums>
void encode_paired(const float* values, int groups, std::byte* out, size_t stride) {
  static_assert(kGroupVectors == 2, "a lane of the first vector pairs with the same lane of the second");
  for (int index = 0; index < groups; ++index, values += kGroupValues, out += stride) {
    auto& group = *reinterpret_cast<PairedActivations*>(out);
    Ints levels[kGroupVectors];
    encode_group<kPairedTop, kOffset, kSums>(values, group, levels);
    const auto first = as<Words>(levels[0]);
    const auto second = as<Words>(levels[1]);
    const Words surplus = lane_numbers() < 4 * kPairs ? first * (second + kPairedTop) - kSecondShift * second : 0;
    group.paired_start = as<int32_t>(as<uint32_t>(kSumBase) - lane_sum(surplus + kOffset * (first + second)));
  }
}

template <Scheme kScheme>
CARAVAN_INLINE void expand_group(WeightGroup<kScheme> weights, PairedWeights<kScheme>& out) {
  Ints surplus = {};
  CARAVAN_UNROLL for (int word = 0; word < kPairs; ++word) {
    Words& first = weights.quants[word];
    Words& second = weights.quants[word + kHalfWords];
    first = as<Words>(as<Bytes>(first) + kPairedTop);
    second = as<Words>(as<Bytes>(second) - kSecondShift);
    add_dots(surplus, first, second);
  }
  expand_group(weights, out.shifted);
  out.start = -surplus;
  out.base = weights.factors[0] * -kSumBase;
}

template <Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void accumulate(Floats (&totals)[kVectors][kTokens], const PairedWeights<kScheme>* weights,
                               const PairedActivations* activations) {
  const auto for_tile = [](auto work) CARAVAN_LAMBDA {
    CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
      CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) work(vector, token);
    }
  };
  const auto four = [&](int token, int word) CARAVAN_LAMBDA {
    return as<Words>(splat(load<int32_t>(activations[token].quants + 4 * word)));
  };
  Ints sums[kVectors][kTokens];
  for_tile([&](int vector, int token)
               CARAVAN_LAMBDA { sums[vector][token] = weights[vector].start + activations[token].paired_start; });
  // Lone words go between the pairs, so that both kinds of unit always have work.
  CARAVAN_UNROLL for (int word = 0; word < kPairs; ++word) {
    if (const int lone = kPairs + word * kHalfWords; lone < kGroupWords) {
      for_tile([&](int vector, int token) CARAVAN_LAMBDA {
        add_dots(sums[vector][token], weights[vector].shifted.quants[lone], four(token, lone));
      });
    }
    for_tile([&](int vector, int token) CARAVAN_LAMBDA {
      const Words* quants = weights[vector].shifted.quants;
      add_dots(sums[vector][token], as<Words>(as<Bytes>(quants[word]) + as<Bytes>(four(token, word + kHalfWords))),
               as<Words>(as<Bytes>(quants[word + kHalfWords]) + as<Bytes>(four(token, word))));
    });
  }
  for_tile([&](int vector, int token) CARAVAN_LAMBDA {
    const PairedWeights<kScheme>& group = weights[vector];
    Floats products = fma(as<Floats>(sums[vector][token]), group.shifted.factors[0], group.base);
    finish_part<0>(totals[vector][token], products, group.shifted, activations[token]);
  });
}

template <Scheme kScheme>
struct PairedArithmetic {
  static_assert(kScheme.parts == 1 && kScheme.largest == 15);
  using Activations = PairedActivations;
  using Expanded = PairedWeights<kScheme>;
  static constexpr int kTop = kPairedTop;
  static constexpr auto kEncode = encode_paired<kScheme.offset, kScheme.minimums>;
};

}  // namespace
}  // namespace caravan::cpu
