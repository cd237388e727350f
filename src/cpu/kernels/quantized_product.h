#pragma once

// A panel of quantized weights times int8 activations. Both paths add the same numbers in the same order.

#include "cpu/kernels/decoders.h"
#include "cpu/kernels/plain_arithmetic.h"
#include "cpu/kernels/prefetch.h"
#ifdef CARAVAN_NEON
#include "cpu/kernels/centred_arithmetic.h"
#endif

namespace caravan::cpu {
namespace {

inline constexpr int kPanelVectors = kPanelRows / kLanes;
inline constexpr int kStrips = kPanelVectors / kTileVectors;
// This many expanded groups, about 20 KB, stay in the first-level cache while all tokens pass.
inline constexpr int kChunkGroups = 16;

template <WeightType kType>
struct Blocks {
  static constexpr int kGroups = type_info(kType).block_values / kGroupValues;
  static constexpr int kBytes = type_info(kType).block_bytes * kPanelRows;
  static constexpr int kGroupBytes = kBytes / kGroups;
  static constexpr int kShare = kGroupBytes / kPanelVectors;  // of one vector of rows
};

// For a few tokens: memory sets the pace, so weights are used as they are decoded.
template <WeightType kType, class Activations, int kTokens>
void multiply_directly(const PanelProduct& product) {
  constexpr int kGroups = Blocks<kType>::kGroups;
  constexpr int kShare = Blocks<kType>::kShare;
  const auto* activations = reinterpret_cast<const Activations*>(product.activations);
  const std::byte* block = product.panel;
  Floats totals[kPanelVectors][1][kTokens] = {};
  for (int first = 0; first < product.groups; first += kGroups) {
    const std::byte* ahead = block + kStreamAhead;
    _Pragma("GCC unroll 2") for (int vector = 0; vector < kPanelVectors; ++vector) {
      Decoder<kType>::decode({block, vector * kLanes}, [&](int group, const auto& weights) CARAVAN_LAMBDA {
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

template <class Expanded>
using Chunk = Expanded[kStrips][kChunkGroups][kTileVectors];

template <WeightType kType, class Expanded>
[[gnu::noinline]] void expand(const std::byte* block, int groups, Chunk<Expanded>& chunk) {
  const std::byte* ahead = block + kStreamAhead / 2;
  for (int first = 0; first < groups; first += Blocks<kType>::kGroups, block += Blocks<kType>::kBytes) {
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      Decoder<kType>::decode({block, vector * kLanes}, [&](int group, const auto& weights) CARAVAN_LAMBDA {
        prefetch<Blocks<kType>::kShare>(ahead);
        ahead += Blocks<kType>::kShare;
        expand_group(weights, chunk[vector / kTileVectors][first + group][vector % kTileVectors]);
      });
    }
  }
}

// One chunk's pass over all tokens.
struct Pass {
  int groups;
  int tile_tokens;
  size_t tile_bytes;     // from one tile's activations to the next's
  const float* carried;  // the totals of earlier chunks, [token][kPanelRows]; null in the first
  float* out;
  size_t out_stride;
  Prefetcher prefetcher;
};

template <int kTokens, class Expanded, class Activations>
[[gnu::noinline]] void multiply_tile(const Expanded* weights, const Activations* activations, int first_token,
                                     int first_row, Pass& pass) {
  Floats totals[kTileVectors][kTokens];
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
    CARAVAN_UNROLL for (int vector = 0; vector < kTileVectors; ++vector) {
      const int index = (first_token + token) * kPanelRows + first_row + vector * kLanes;
      totals[vector][token] = pass.carried == nullptr ? Floats{} : load<Floats>(pass.carried + index);
    }
  }
  Prefetcher prefetcher = pass.prefetcher;
  for (int group = 0; group < pass.groups; ++group, weights += kTileVectors, activations += pass.tile_tokens) {
    prefetcher.step();
    prefetch<kTileTokens * sizeof(Activations)>(reinterpret_cast<const std::byte*>(activations) + pass.tile_bytes);
    accumulate(totals, weights, activations);
  }
  pass.prefetcher = prefetcher;
  const size_t stride = pass.out_stride;
  float* out = pass.out + first_token * stride + first_row;
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
    CARAVAN_UNROLL for (int vector = 0; vector < kTileVectors; ++vector) {
      store(out + token * stride + vector * kLanes, totals[vector][token]);
    }
  }
}

// For many tokens: arithmetic sets the pace, so each chunk of the panel is decoded once for all of them.
template <class Arithmetic>
void multiply_expanded(const PanelProduct& product, size_t group_bytes,
                       void (*expand_chunk)(const std::byte*, int, Chunk<typename Arithmetic::Expanded>&)) {
  const auto* activations = reinterpret_cast<const typename Arithmetic::Activations*>(product.activations);
  const int tile_tokens = lesser(product.tokens, kTileTokens);
  const int tiles = (product.tokens + kTileTokens - 1) / kTileTokens;
  Chunk<typename Arithmetic::Expanded> chunk;
  int first = 0;
  do {
    const int groups = lesser(product.groups - first, kChunkGroups);
    const bool last = first + groups == product.groups;
    const std::byte* blocks = product.panel + first * group_bytes;
    expand_chunk(blocks, groups, chunk);
    Pass pass = {groups,
                 tile_tokens,
                 sizeof *activations * kTileTokens * product.groups,
                 first == 0 ? nullptr : product.scratch,
                 last ? product.out : product.scratch,
                 last ? product.out_stride : kPanelRows,
                 {last ? product.next_panel : blocks + groups * group_bytes, kChunkGroups * group_bytes,
                  greater(1, tiles * kStrips * groups)}};
    for (int token = 0; token < product.tokens; token += kTileTokens) {
      for (int strip = 0; strip < kStrips; ++strip) {
        with_constant<kTileTokens>(product.tokens - token, [&](auto tokens) CARAVAN_LAMBDA {
          multiply_tile<tokens.value>(chunk[strip][0], activations + token * product.groups + first * tile_tokens,
                                      token, strip * kTileVectors * kLanes, pass);
        });
      }
    }
    first += groups;
  } while (first < product.groups);
}

template <WeightType kType, class Arithmetic>
void multiply_quantized(const PanelProduct& product) {
  if constexpr (kDirectTokens > 0) {
    if (product.tokens <= kDirectTokens) {
      return with_constant<kDirectTokens>(product.tokens, [&](auto tokens) {
        multiply_directly<kType, typename Arithmetic::Activations, tokens.value>(product);
      });
    }
  }
  multiply_expanded<Arithmetic>(product, Blocks<kType>::kGroupBytes, expand<kType, typename Arithmetic::Expanded>);
}

#ifdef CARAVAN_NEON
template <WeightType kType, template <Scheme> class ArithmeticOf = CentredArithmetic>
#else
template <WeightType kType, template <Scheme> class ArithmeticOf = PlainArithmetic>
#endif
MatrixKernel quantized_kernel() {
  using Arithmetic = ArithmeticOf<Decoder<kType>::kScheme>;
  return {{Arithmetic::kEncode, sizeof(typename Arithmetic::Activations), kTileTokens, Arithmetic::kTop},
          multiply_quantized<kType, Arithmetic>};
}

}  // namespace
}  // namespace caravan::cpu
