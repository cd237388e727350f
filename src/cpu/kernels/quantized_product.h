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
    // Each vector of rows reads from all of the block, so the distance counts from its end.
    const std::byte* ahead = block + Blocks<kType>::kBytes + stream_ahead(kTokens);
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
  const std::byte* ahead = block + greater(Blocks<kType>::kBytes, kStreamAhead / 2);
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
  int token_groups;      // in a whole row of activations
  const float* carried;  // the totals of earlier chunks, [token][kPanelRows]; null in the first
  float* out;
  size_t out_stride;
  Prefetcher prefetcher;
};

template <int kTokens>
CARAVAN_INLINE void multiply_tile(const auto* weights, const auto* activations, size_t first_token, size_t first_row,
                                  Pass& pass) {
  Floats totals[kTileVectors][kTokens];
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token) {
    CARAVAN_UNROLL for (int vector = 0; vector < kTileVectors; ++vector) {
      const size_t index = (first_token + token) * kPanelRows + first_row + vector * kLanes;
      totals[vector][token] = pass.carried == nullptr ? Floats{} : load<Floats>(pass.carried + index);
    }
  }
  for (int group = 0; group < pass.groups; ++group, weights += kTileVectors, activations += pass.tile_tokens) {
    pass.prefetcher.step();
    accumulate(totals, weights, activations);
  }
  float* out = pass.out + first_token * pass.out_stride + first_row;
  CARAVAN_UNROLL for (int token = 0; token < kTokens; ++token, out += pass.out_stride) {
    CARAVAN_UNROLL for (int vector = 0; vector < kTileVectors; ++vector) {
      store(out + vector * kLanes, totals[vector][token]);
    }
  }
}

// Tokens [begin, end), kTokens at a time.
template <int kTokens, class Expanded, class Activations>
[[gnu::noinline]] void multiply_tiles(const Chunk<Expanded>& chunk, const Activations* activations, size_t begin,
                                      size_t end, Pass& shared_pass) {
  Pass pass = shared_pass;  // a copy can stay in registers
  for (size_t token = begin; token < end; token += kTokens) {
    _Pragma("GCC unroll 1") for (int strip = 0; strip < kStrips; ++strip) {
      multiply_tile<kTokens>(chunk[strip][0], activations + token * pass.token_groups, token,
                             strip * kTileVectors * kLanes, pass);
    }
  }
  shared_pass.prefetcher = pass.prefetcher;
}

// For many tokens: arithmetic sets the pace, so each chunk of the panel is decoded once for all of them.
template <class Arithmetic>
void multiply_expanded(const PanelProduct& product, size_t group_bytes,
                       void (*expand_chunk)(const std::byte*, int, Chunk<typename Arithmetic::Expanded>&)) {
  const int tile_tokens = lesser(product.tokens, kTileTokens);
  const int tiles = (product.tokens + kTileTokens - 1) / kTileTokens;
  const int whole = product.tokens / kTileTokens * kTileTokens;
  Chunk<typename Arithmetic::Expanded> chunk;
  int first = 0;
  do {
    const int groups = lesser(product.groups - first, kChunkGroups);
    const bool last = first + groups == product.groups;
    const std::byte* blocks = product.panel + first * group_bytes;
    const auto* activations =
        reinterpret_cast<const typename Arithmetic::Activations*>(product.activations) + first * tile_tokens;
    expand_chunk(blocks, groups, chunk);
    Pass pass = {groups,
                 tile_tokens,
                 product.groups,
                 first == 0 ? nullptr : product.scratch,
                 last ? product.out : product.scratch,
                 last ? product.out_stride : kPanelRows,
                 {last ? product.next_panel : blocks + groups * group_bytes, kChunkGroups * group_bytes,
                  greater(1, tiles * kStrips * groups)}};
    multiply_tiles<kTileTokens>(chunk, activations, 0, whole, pass);
    if (whole < product.tokens) {
      with_constant<kTileTokens - 1>(product.tokens - whole, [&](auto tokens) {
        multiply_tiles<tokens.value>(chunk, activations, whole, product.tokens, pass);
      });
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
