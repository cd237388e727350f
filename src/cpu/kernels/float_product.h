#pragma once

// F32, F16 and BF16 weights times float activations, summed one column after another.

#include "cpu/kernels/prefetch.h"

namespace caravan::cpu {
namespace {

inline void copy_activations(const float* values, int groups, std::byte* out, size_t stride) {
  for (int group = 0; group < groups; ++group) {
    __builtin_memcpy(out + group * stride, values + group * kGroupValues, kGroupValues * sizeof(float));
  }
}

template <WeightType kType>
CARAVAN_INLINE Floats load_weights(const std::byte* address) {
  if constexpr (kType == WeightType::f16) return load_f16(address);
  if constexpr (kType == WeightType::bf16) return as<Floats>(load_u16(address) << 16);
  return load<Floats>(address);
}

template <WeightType kType, int kVectors, int kTokens>
[[gnu::noinline]] void multiply_float_tile(const PanelProduct& product, int row, int first_token) {
  constexpr int kWidth = kType == WeightType::f32 ? 4 : 2;
  const std::byte* weights = product.panel + row * kWidth;
  const auto* activations = reinterpret_cast<const float*>(product.activations) +
                            static_cast<size_t>(first_token) * product.groups * kGroupValues;
  const int group_stride = lesser(product.tokens, kFloatTileTokens) * kGroupValues;
  Floats totals[kVectors][kTokens] = {};
  for (int group = 0; group < product.groups; ++group, activations += group_stride) {
    for (int column = 0; column < kGroupValues; ++column, weights += kPanelRows * kWidth) {
      prefetch<kVectors * kLanes * kWidth>(weights + stream_ahead(kTokens));
      Floats values[kVectors];
      CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        values[vector] = load_weights<kType>(weights + vector * kLanes * kWidth);
      }
      CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
        const auto activation = as_factor(activations[token * kGroupValues + column]);
        CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          totals[vector][token] = fma(values[vector], activation, totals[vector][token]);
        }
      }
    }
  }
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      store(product.out + (first_token + token) * product.out_stride + row + vector * kLanes, totals[vector][token]);
    }
  }
}

template <WeightType kType>
void multiply_floats(const PanelProduct& product) {
  for (int token = 0; token < product.tokens; token += kFloatTileTokens) {
    with_constant<kFloatTileTokens>(product.tokens - token, [&](auto tokens) {
      // Two tokens leave registers for the whole panel, which is then read in one pass.
      constexpr int kVectors = tokens.value <= 2 ? kPanelRows / kLanes : 2;
      for (int row = 0; row < kPanelRows; row += kVectors * kLanes) {
        multiply_float_tile<kType, kVectors, tokens.value>(product, row, token);
      }
    });
  }
}

template <WeightType kType>
MatrixKernel float_kernel() {
  return {{copy_activations, kGroupValues * sizeof(float), kFloatTileTokens, 127}, multiply_floats<kType>};
}

}  // namespace
}  // namespace caravan::cpu
