#pragma once

// Products of a few rows of floats, kept in registers.

#include "cpu/simd/simd.h"

namespace caravan::cpu {
namespace {

// totals[row] += sum over steps of rows[row * stride + step] * columns(step)
template <int kRows, int kVectors, class Columns>
CARAVAN_INLINE void multiply_rows(Floats (&totals)[kRows][kVectors], const float* rows, ptrdiff_t stride, int begin,
                                  int end, Columns columns) {
  for (int step = begin; step < end; ++step) {
    Floats loaded[kVectors];
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) loaded[vector] = columns(step, vector);
    CARAVAN_UNROLL for (int row = 0; row < kRows; ++row) {
      const auto factor = as_factor(rows[row * stride + step]);
      CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        totals[row][vector] = fma(loaded[vector], factor, totals[row][vector]);
      }
    }
  }
}

template <int kRows, int kVectors>
CARAVAN_INLINE void store_rows(const Floats (&totals)[kRows][kVectors], float* out, ptrdiff_t stride) {
  CARAVAN_UNROLL for (int row = 0; row < kRows; ++row) {
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      store(out + row * stride + vector * kLanes, totals[row][vector]);
    }
  }
}

}  // namespace
}  // namespace caravan::cpu
