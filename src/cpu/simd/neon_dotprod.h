#pragma once

// The dot product extension, and i8mm, which adds a product of 2 x 8 by 8 x 2 bytes to it.

#include "cpu/simd/neon.h"

namespace caravan::cpu {
namespace {

inline constexpr int kTileVectors = 2;
inline constexpr int kTileTokens = 4;
inline constexpr int kDirectTokens = 4;

template <int kLane>
CARAVAN_INLINE Ints add_dot(Ints sums, Words quants, Words sixteen) {
  return in_order(vdotq_laneq_s32(sums, as<int8x16_t>(quants), as<int8x16_t>(sixteen), kLane));
}

// One load brings four words of activations, and each instruction names its word by lane.
template <int kFirst, int kCount, int kVectors, int kTokens>
CARAVAN_INLINE void add_dots(Ints (&sums)[kVectors][kTokens], const auto* weights, const auto* activations) {
  CARAVAN_UNROLL for (int first = kFirst; first < kFirst + kCount; first += 4) {
    Words sixteen[kTokens];
    CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
      sixteen[token] = load<Words>(activations[token].quants + 4 * first);
    }
    // Neighbouring words of weights are read together, which takes one instruction.
    const auto add_two_lanes = [&](auto lane) CARAVAN_LAMBDA {
      CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        const Words even = weights[vector].quants[first + lane.value];
        const Words odd = weights[vector].quants[first + lane.value + 1];
        CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
          sums[vector][token] = add_dot<lane.value>(sums[vector][token], even, sixteen[token]);
        }
        CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
          sums[vector][token] = add_dot<lane.value + 1>(sums[vector][token], odd, sixteen[token]);
        }
      }
    };
    add_two_lanes(Constant<0>{});
    add_two_lanes(Constant<2>{});
  }
}

template <int kFirst, int kCount>
CARAVAN_INLINE void add_products(auto& sums, const auto* weights, const auto* activations) {
  add_dots<kFirst, kCount>(sums, weights, activations);
}

#ifdef CARAVAN_ISA_i8mm

// Afterwards an even word holds eight values of rows 0 and 1, and the next word the same eight of rows 2 and 3.
CARAVAN_INLINE void arrange(Words (&quants)[kGroupWords]) {
  CARAVAN_UNROLL for (int word = 0; word < kGroupWords; word += 2) {
    const Words upper_rows = vzip1q_u32(quants[word], quants[word + 1]);
    quants[word + 1] = vzip2q_u32(quants[word], quants[word + 1]);
    quants[word] = upper_rows;
  }
}

CARAVAN_INLINE Ints low_halves(Ints left, Ints right) { return __builtin_shufflevector(left, right, 0, 1, 4, 5); }
CARAVAN_INLINE Ints high_halves(Ints left, Ints right) { return __builtin_shufflevector(left, right, 2, 3, 6, 7); }

CARAVAN_INLINE Ints add_matrix(Ints sums, Ints two_tokens, Words two_rows) {
  return in_order(vmmlaq_s32(sums, as<int8x16_t>(two_tokens), as<int8x16_t>(two_rows)));
}

// Since all sums start alike, those of two tokens can first serve as two rows by both tokens each.
// An odd token is paired with itself.
template <int kFirst, int kCount, int kMagnitude, int kVectors, int kTokens>
CARAVAN_INLINE void add_arranged_products(Ints (&sums)[kVectors][kTokens], const auto* weights,
                                          const auto* activations) {
  constexpr int kPairs = (kTokens + 1) / 2;
  const auto second = [](int pair) CARAVAN_LAMBDA { return lesser(2 * pair + 1, kTokens - 1); };
  Ints squares[kVectors][kPairs][2];
  CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
    CARAVAN_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      squares[vector][pair][0] = sums[vector][2 * pair];
      squares[vector][pair][1] = sums[vector][second(pair)];
    }
  }
  CARAVAN_UNROLL for (int word = kFirst; word < kFirst + kCount; word += 2) {
    CARAVAN_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      const auto left = load<Ints>(activations[2 * pair].quants + word / 4 * 16);
      const auto right = load<Ints>(activations[second(pair)].quants + word / 4 * 16);
      const Ints both = word % 4 == 0 ? low_halves(left, right) : high_halves(left, right);
      CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        auto& square = squares[vector][pair];
        const Words upper_rows = weights[vector].quants[word];
        const Words lower_rows = weights[vector].quants[word + 1];
        square[0] = add_matrix(square[0], both, upper_rows);
        square[1] = add_matrix(square[1], both, lower_rows);
      }
    }
  }
  CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
    CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
      const auto& square = squares[vector][token / 2];
      sums[vector][token] = token % 2 == 0 ? low_halves(square[0], square[1]) : high_halves(square[0], square[1]);
    }
  }
}

#else

CARAVAN_INLINE void arrange(Words (&/*quants*/)[kGroupWords]) {}

template <int kFirst, int kCount, int kMagnitude>
CARAVAN_INLINE void add_arranged_products(auto& sums, const auto* weights, const auto* activations) {
  add_dots<kFirst, kCount>(sums, weights, activations);
}

#endif

}  // namespace
}  // namespace caravan::cpu
