#pragma once

// Quantized weights times int8 activations. Both paths do the same arithmetic, `accumulate`, in the same order.

#include "cpu/kernels/decoders.h"
#include "cpu/kernels/prefetch.h"

namespace caravan::cpu {
namespace {

inline constexpr int kPanelVectors = kPanelRows / kLanes;

template <int kParts, int kOffset, bool kSums>
void encode_activations(const float* values, int groups, std::byte* out, size_t stride) {
  constexpr int kVectors = kGroupValues / kLanes;
  for (int index = 0; index < groups; ++index, values += kGroupValues, out += stride) {
    auto& group = *reinterpret_cast<ActivationGroup<kParts>*>(out);
    const float top = largest_magnitude(values);
    group.scale = top * (1.0F / 127);
    const float inverse = top > 1e-30F ? 127 / top : 0;
    Ints sums[kParts] = {};
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      const Ints quants = nearest(load<Floats>(values + vector * kLanes) * inverse);
      store_i8(group.quants + vector * kLanes, quants);
      sums[vector * kParts / kVectors] += quants;
    }
    CARAVAN_UNROLL for (int part = 0; part < kParts; ++part) {
      if constexpr (kSums) {
        group.parts[part].sum = static_cast<float>(lane_sum(sums[part]));
      } else {
        group.parts[part].start = -kOffset * lane_sum(sums[part]);
      }
    }
  }
}

// The exact integer dot products of one part of a group, times the weights' scales.
template <int kPart, Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void add_part(Floats (&values)[kVectors][kTokens], const WeightGroup<kScheme>* weights,
                             const ActivationGroup<kScheme.parts>* activations) {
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
      Floats value = to_floats(sums[vector][token]) * weights[vector].factors[kPart];
      if constexpr (kScheme.minimums) {
        value = fma(weights[vector].factors[kScheme.parts + kPart], splat(activations[token].parts[kPart].sum), value);
      }
      values[vector][token] = fma(value, splat(activations[token].scale), values[vector][token]);
    }
  }
}

template <Scheme kScheme, int kVectors, int kTokens>
CARAVAN_INLINE void accumulate(Floats (&totals)[kVectors][kTokens], const WeightGroup<kScheme>* weights,
                               const ActivationGroup<kScheme.parts>* activations) {
  add_part<0>(totals, weights, activations);
  if constexpr (kScheme.parts == 2) add_part<1>(totals, weights, activations);
}

template <WeightType kType>
struct Blocks {
  static constexpr int kGroups = type_info(kType).block_values / kGroupValues;
  static constexpr int kBytes = type_info(kType).block_bytes * kPanelRows;
};

// For a few tokens: memory sets the pace, so weights are used as they are decoded.
template <WeightType kType, int kTokens>
void multiply_directly(const PanelProduct& product) {
  constexpr Scheme kScheme = Decoder<kType>::kScheme;
  constexpr int kGroups = Blocks<kType>::kGroups;
  constexpr int kShare = Blocks<kType>::kBytes / kGroups / kPanelVectors;
  const auto* activations = reinterpret_cast<const ActivationGroup<kScheme.parts>*>(product.activations);
  const std::byte* block = product.panel;
  Floats totals[kPanelVectors][1][kTokens] = {};
  for (int first = 0; first < product.groups; first += kGroups) {
    const std::byte* ahead = block + kStreamAhead;
    _Pragma("GCC unroll 2") for (int vector = 0; vector < kPanelVectors; ++vector) {
      Decoder<kType>::decode({block, vector * kLanes},
                             [&](int group, const WeightGroup<kScheme>& weights) CARAVAN_LAMBDA {
                               prefetch<kShare>(ahead);
                               ahead += kShare;
                               accumulate(totals[vector], &weights, activations + group * kTokens);
                             });
    }
    block += Blocks<kType>::kBytes;
    activations += kGroups * kTokens;
  }
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
    CARAVAN_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      store(product.out + token * product.out_stride + vector * kLanes, totals[vector][0][token]);
    }
  }
}

// Decodes a panel into the scratch as [strip of kTileVectors vectors][group][vector in the strip].
template <WeightType kType>
void expand(const PanelProduct& product) {
  using Group = WeightGroup<Decoder<kType>::kScheme>;
  static_assert(sizeof(Group) * kPanelVectors <= kScratchGroupBytes);
  const int groups = product.groups;
  const std::byte* block = product.panel;
  for (int first = 0; first < groups; first += Blocks<kType>::kGroups, block += Blocks<kType>::kBytes) {
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      Group* out = reinterpret_cast<Group*>(product.scratch) + (vector / kTileVectors * groups + first) * kTileVectors +
                   vector % kTileVectors;
      Decoder<kType>::decode({block, vector * kLanes}, [&](int group, const Group& weights) CARAVAN_LAMBDA {
        Group& target = out[group * kTileVectors];
        CARAVAN_UNROLL for (int word = 0; word < kGroupWords; ++word) target.quants[word] = weights.quants[word];
        CARAVAN_UNROLL for (size_t index = 0; index < sizeof weights.factors / sizeof(Floats); ++index) {
          target.factors[index] = weights.factors[index];
        }
      });
    }
  }
}

template <Scheme kScheme, int kTokens>
[[gnu::noinline]] void multiply_tile(const WeightGroup<kScheme>* weights,
                                     const ActivationGroup<kScheme.parts>* activations, int groups, int tile_tokens,
                                     float* out, size_t out_stride, Prefetcher& shared_prefetcher) {
  Prefetcher prefetcher = shared_prefetcher;
  Floats totals[kTileVectors][kTokens] = {};
  for (int group = 0; group < groups; ++group, weights += kTileVectors, activations += tile_tokens) {
    prefetcher.step();
    accumulate(totals, weights, activations);
  }
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
    CARAVAN_UNROLL for (int vector = 0; vector < kTileVectors; ++vector) {
      store(out + token * out_stride + vector * kLanes, totals[vector][token]);
    }
  }
  shared_prefetcher = prefetcher;
}

// For many tokens: arithmetic sets the pace, so the panel was decoded once for all of them.
template <Scheme kScheme>
void multiply_expanded(const PanelProduct& product, size_t panel_bytes) {
  constexpr int kStrips = kPanelVectors / kTileVectors;
  const int groups = product.groups;
  const int tile_tokens = lesser(product.tokens, kTileTokens);
  const int tiles = (product.tokens + kTileTokens - 1) / kTileTokens;
  Prefetcher prefetcher(product.next_panel, panel_bytes, greater(1, tiles * kStrips * groups));
  for (int token = 0; token < product.tokens; token += kTileTokens) {
    const auto* activations =
        reinterpret_cast<const ActivationGroup<kScheme.parts>*>(product.activations) + token * groups;
    for (int strip = 0; strip < kStrips; ++strip) {
      const auto* weights =
          reinterpret_cast<const WeightGroup<kScheme>*>(product.scratch) + strip * groups * kTileVectors;
      float* out = product.out + token * product.out_stride + strip * kTileVectors * kLanes;
      with_constant<kTileTokens>(product.tokens - token, [&](auto tokens) {
        multiply_tile<kScheme, tokens.value>(weights, activations, groups, tile_tokens, out, product.out_stride,
                                             prefetcher);
      });
    }
  }
}

template <WeightType kType>
void multiply_quantized(const PanelProduct& product) {
  if constexpr (kDirectTokens > 0) {
    if (product.tokens <= kDirectTokens) {
      return with_constant<kDirectTokens>(product.tokens,
                                          [&](auto tokens) { multiply_directly<kType, tokens.value>(product); });
    }
  }
  expand<kType>(product);
  const size_t blocks = product.groups / Blocks<kType>::kGroups;
  multiply_expanded<Decoder<kType>::kScheme>(product, blocks * Blocks<kType>::kBytes);
}

template <WeightType kType>
MatrixKernel quantized_kernel() {
  constexpr Scheme kScheme = Decoder<kType>::kScheme;
  return {{encode_activations<kScheme.parts, kScheme.offset, kScheme.minimums>, sizeof(ActivationGroup<kScheme.parts>),
           kTileTokens, 127},
          multiply_quantized<kType>};
}

}  // namespace
}  // namespace caravan::cpu
