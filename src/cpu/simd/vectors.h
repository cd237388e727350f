#pragma once

// Vector types and the operations that need no intrinsics. CARAVAN_LANES comes from the build.
//
// Everything under simd/ and kernels/ has internal linkage and keeps clear of the standard library's templates:
// the linker would otherwise keep one instruction set's copy of a shared function for everyone.

#include <cstddef>
#include <cstdint>

#include "cpu/kernels.h"

#define CARAVAN_INLINE [[gnu::always_inline]] inline
#define CARAVAN_LAMBDA __attribute__((always_inline))
#define CARAVAN_UNROLL _Pragma("GCC unroll 32")

namespace caravan::cpu {
namespace {

inline constexpr int kLanes = CARAVAN_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Bytes = uint8_t __attribute__((vector_size(4 * kLanes)));

template <class T>
CARAVAN_INLINE T load(const void* address) {
  T value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
CARAVAN_INLINE void store(void* address, T value) {
  __builtin_memcpy(address, &value, sizeof value);
}

template <class To, class From>
CARAVAN_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

// Subtracting zero, unlike adding it, changes no value, so the compiler drops it.
CARAVAN_INLINE Floats splat(float value) { return value - Floats{}; }
CARAVAN_INLINE Ints splat(int32_t value) { return value - Ints{}; }
CARAVAN_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
CARAVAN_INLINE Floats to_floats(Words values) { return to_floats(as<Ints>(values)); }
CARAVAN_INLINE int lesser(int left, int right) { return left < right ? left : right; }
CARAVAN_INLINE int greater(int left, int right) { return left > right ? left : right; }

CARAVAN_INLINE Ints lane_numbers() {
  constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(kNumbers);
}

// Combines the two halves of a vector until one lane is left.
template <class Vector, class Combine>
CARAVAN_INLINE auto fold_lanes(Vector all, Combine combine) {
  if constexpr (sizeof all == 64) {
    return fold_lanes(combine(__builtin_shufflevector(all, all, 0, 1, 2, 3, 4, 5, 6, 7),
                              __builtin_shufflevector(all, all, 8, 9, 10, 11, 12, 13, 14, 15)),
                      combine);
  } else if constexpr (sizeof all == 32) {
    return fold_lanes(
        combine(__builtin_shufflevector(all, all, 0, 1, 2, 3), __builtin_shufflevector(all, all, 4, 5, 6, 7)), combine);
  } else {
    all = combine(all, __builtin_shufflevector(all, all, 2, 3, 0, 1));
    all = combine(all, __builtin_shufflevector(all, all, 1, 0, 3, 2));
    return all[0];
  }
}

CARAVAN_INLINE auto largest_lane(auto values) {
  return fold_lanes(values, [](auto left, auto right) CARAVAN_LAMBDA { return left > right ? left : right; });
}
CARAVAN_INLINE auto lane_sum(auto values) {
  return fold_lanes(values, [](auto left, auto right) CARAVAN_LAMBDA { return left + right; });
}

// Of kGroupValues values. Compares bit patterns, so that a NaN wins.
CARAVAN_INLINE float largest_magnitude(const float* values) {
  Ints largest = load<Ints>(values) & 0x7FFFFFFF;
  CARAVAN_UNROLL for (int first = kLanes; first < kGroupValues; first += kLanes) {
    const Ints next = load<Ints>(values + first) & 0x7FFFFFFF;
    largest = next > largest ? next : largest;
  }
  return as<float>(largest_lane(largest));
}

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
};

// Calls `work` with `count`, which is from 1 to kMost, as a Constant.
template <int kMost, class Work>
CARAVAN_INLINE void with_constant(int count, const Work& work) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, work);
  }
  work(Constant<kMost>{});
}

// How a quantized type's values are made: scale * (quant - offset) - minimum.
struct Scheme {
  int parts;    // scales in a group of 32: 1 or 2
  int offset;   // 0 if there are minimums
  int largest;  // the largest quant, or kSignedBytes
  bool minimums;
};
inline constexpr int kSignedBytes = 255;
inline constexpr int kGroupWords = kGroupValues / 4;

// AVX2 sums byte products in the halves of a word. Started from its own share of the offset, a half may wrap on the way
// and still end in range, so it needs no widening until its part is whole.
#ifdef CARAVAN_ISA_avx2
template <Scheme kScheme>
inline constexpr bool kStartsInShorts = kScheme.offset > 0 &&
                                        kScheme.offset * 127 * (kGroupValues / 2 / kScheme.parts) <= INT16_MAX;
#else
template <Scheme kScheme>
inline constexpr bool kStartsInShorts = false;
#endif

// A group of weights for kLanes rows. A lane of quants[w] holds values 4w to 4w + 3 of its row, a byte each.
template <Scheme kScheme>
struct WeightGroup {
  Words quants[kGroupWords];
  Floats factors[kScheme.parts * (kScheme.minimums ? 2 : 1)];  // the scales, and then the negated minimums
};

template <int kParts>
struct ActivationGroup {
  int8_t quants[kGroupValues];
  float scale;
  union {
    int32_t start;  // what the integer dot product starts from, to cancel the weights' offset; see kStartsInShorts
    float sum;      // of the quants, for the weights' minimum
  } parts[kParts];
};

}  // namespace
}  // namespace caravan::cpu
