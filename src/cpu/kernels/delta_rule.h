#pragma once

// The gated delta rule, a chunk at a time. Within a chunk, the state after token t is never made. It stands for
//   2^g[t] * S + the sum over i <= t of 2^(g[t] - g[i]) * key[i] x change[i]
// where S is the state at the chunk's start and g sums the decays' logarithms. So S is only read until the chunk ends,
// and a token's sums are the same however many tokens come with it.
//
// In a page, keys are [value of a key][token], and S is [tile of columns][row][column].

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/kernels/row_tiles.h"

namespace caravan::cpu {
namespace {

inline constexpr int kStateVectors =
    kAttentionVectors * kLanes > kGroupValues ? kGroupValues / kLanes : kAttentionVectors;
inline constexpr int kStateColumns = kStateVectors * kLanes;
// A share below 2^-40 counts as nothing, so that no product is subnormal.
inline constexpr float kFaintest = -40;

CARAVAN_INLINE Floats left_after(Floats logarithm) {
  return logarithm < kFaintest ? Floats{} : power_of_two(logarithm);
}

// What is left of each token's change, once `token` has come. Those of later tokens mean nothing.
CARAVAN_INLINE void shares_left(const float* decays, int token, float (&shares)[kChunkTokens]) {
  for (int index = 0; index < kChunkTokens; index += kLanes) {
    store(shares + index, left_after(minimum(splat(0.0F), decays[token] - load<Floats>(decays + index))));
  }
}

template <class Work>
CARAVAN_INLINE void for_tiles_of(int rows, const Work& work) {
  for (int row = 0; row < rows; row += kAttentionTileRows) {
    with_constant<kAttentionTileRows>(rows - row, [&](auto count) CARAVAN_LAMBDA { work(row, count); });
  }
}

// Makes one value head's S from the whole chunk before.
[[gnu::noinline]] inline void fold_chunk(const DeltaChunk& chunk, int offset) {
  const StateLayout& layout = chunk.layout;
  const float* earlier = chunk.earlier + offset;
  const float* keys = chunk.earlier + layout.keys;
  float shares[kChunkTokens];
  shares_left(earlier + layout.decays, kChunkTokens - 1, shares);
  const Floats kept = left_after(splat(earlier[layout.decays + kChunkTokens - 1]));
  for (int column = 0; column < layout.value_size; column += kStateColumns) {
    Floats changes[kChunkTokens][kStateVectors];
    for (int token = 0; token < kChunkTokens; ++token) {
      CARAVAN_UNROLL for (int vector = 0; vector < kStateVectors; ++vector) {
        changes[token][vector] =
            load<Floats>(earlier + layout.changes + token * layout.value_size + column + vector * kLanes) *
            shares[token];
      }
    }
    const int tile = layout.state + column * chunk.key_size;
    for_tiles_of(chunk.key_size, [&](int first, auto rows) CARAVAN_LAMBDA {
      Floats totals[rows.value][kStateVectors];
      CARAVAN_UNROLL for (int row = 0; row < rows.value; ++row) {
        CARAVAN_UNROLL for (int vector = 0; vector < kStateVectors; ++vector) {
          totals[row][vector] = load<Floats>(earlier + tile + (first + row) * kStateColumns + vector * kLanes) * kept;
        }
      }
      multiply_rows(totals, keys + first * kChunkTokens, kChunkTokens, 0, kChunkTokens,
                    [&](int token, int vector) CARAVAN_LAMBDA { return changes[token][vector]; });
      store_rows(totals, chunk.page + offset + tile + first * kStateColumns, kStateColumns);
    });
  }
}

inline void start_chunk(const DeltaChunk& chunk) {
  const StateLayout& layout = chunk.layout;
  const size_t history_bytes = sizeof(float) * (chunk.shape.taps - 1) * layout.channels;
  if (chunk.earlier == nullptr) {
    __builtin_memset(chunk.page, 0, sizeof(float) * layout.floats);
    return;
  }
  __builtin_memmove(chunk.page, chunk.earlier + kChunkTokens * layout.channels, history_bytes);
  for (int member = 0; member < chunk.shape.group; ++member) fold_chunk(chunk, member * layout.value_head_floats);
}

// Stores `count` of each token's inputs, from column `from`, as the page's channels from `to`; then convolves those.
inline void convolve(const DeltaChunk& chunk, int from, int to, int count, float* mixed) {
  const ptrdiff_t width = chunk.heads * (2 * chunk.key_size + chunk.shape.group * chunk.shape.value_size);
  const int channels = chunk.layout.channels;
  const int taps = chunk.shape.taps;
  for (int token = chunk.first; token < chunk.end; ++token) {
    const float* input = chunk.inputs + (token - chunk.first) * width + from;
    float* window = chunk.page + token * channels + to;
    float* out = mixed + (token - chunk.first) * channels + to;
    const auto mix = [&](int index, const auto& fetch) CARAVAN_LAMBDA {
      Floats total = fetch(input + index) * fetch(chunk.taps + (taps - 1) * width + from + index);
      for (int tap = 0; tap + 1 < taps; ++tap) {
        total = fma(fetch(window + tap * channels + index), fetch(chunk.taps + tap * width + from + index), total);
      }
      return silu(total);
    };
    int index = 0;
    for (; index + kLanes <= count; index += kLanes) {
      __builtin_prefetch(input + kChunkTokens * width + index, 0, 2);
      store(window + (taps - 1) * channels + index, load<Floats>(input + index));
      store(out + index, mix(index, [](const float* at) CARAVAN_LAMBDA { return load<Floats>(at); }));
    }
    for (; index < count; ++index) {
      window[(taps - 1) * channels + index] = input[index];
      out[index] = mix(index, [](const float* at) CARAVAN_LAMBDA { return splat(*at); })[0];
    }
  }
}

// out[row] = probes[row] . a matrix of [key_size][kVectors * kLanes]
template <int kVectors>
[[gnu::noinline]] void probe(const float* probes, int rows, int key_size, const float* matrix, float* out, int stride) {
  constexpr int kAhead = 512;
  for_tiles_of(rows, [&](int first, auto count) CARAVAN_LAMBDA {
    Floats totals[count.value][kVectors] = {};
    multiply_rows(totals, probes + first * key_size, key_size, 0, key_size, [&](int step, int vector) CARAVAN_LAMBDA {
      const float* at = matrix + (step * kVectors + vector) * kLanes;
      if (count.value <= 2 && vector * sizeof(Floats) % kCacheLine == 0) __builtin_prefetch(at + kAhead);
      return load<Floats>(at);
    });
    store_rows(totals, out + first * stride, stride);
  });
}

// Rows come in pairs, for a token's key and its query.
struct Probed {
  const float* overlaps;  // [row][kChunkTokens]: with each key of the chunk
  float* recalled;        // [row][value_size]: with S. A query's becomes its result.
};

// Stores the token's change, and completes its result.
inline void take_token(const StateLayout& layout, float* head, int token, float strength, const float* value,
                       const Probed& pair) {
  float shares[kChunkTokens];
  shares_left(head + layout.decays, token, shares);
  float weights[2][kChunkTokens];
  for (int index = 0; index < 2 * kChunkTokens; index += kLanes) {
    store(weights[index / kChunkTokens] + index % kChunkTokens,
          load<Floats>(pair.overlaps + index) * load<Floats>(shares + index % kChunkTokens));
  }
  const Floats kept = left_after(splat(head[layout.decays + token]));
  constexpr int kVectors = kGroupValues / kLanes;
  for (int column = 0; column < layout.value_size; column += kGroupValues) {
    float* changes = head + layout.changes + column;
    Floats totals[2][kVectors];
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      totals[0][vector] = load<Floats>(pair.recalled + column + vector * kLanes) * kept;
      totals[1][vector] = load<Floats>(pair.recalled + layout.value_size + column + vector * kLanes) * kept;
    }
    multiply_rows(totals, weights[0], kChunkTokens, 0, token, [&](int earlier, int vector) CARAVAN_LAMBDA {
      return load<Floats>(changes + earlier * layout.value_size + vector * kLanes);
    });
    CARAVAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      const Floats change = (load<Floats>(value + column + vector * kLanes) - totals[0][vector]) * strength;
      store(changes + token * layout.value_size + vector * kLanes, change);
      store(pair.recalled + layout.value_size + column + vector * kLanes,
            fma(change, splat(weights[1][token]), totals[1][vector]));
    }
  }
}

// As a power of two. The floor keeps a chunk's sums small, and so precise.
inline float decay_logarithm(float rate, float argument) {
  const float softplus = argument > 20 ? argument : __builtin_log1pf(__builtin_expf(argument));
  const float logarithm = rate * softplus * kLog2E;
  return logarithm < kFaintest - 1 ? kFaintest - 1 : logarithm;
}

inline void run_value_head(const DeltaChunk& chunk, int member, const float* mixed, const float* probes,
                           const Probed& probed) {
  const StateLayout& layout = chunk.layout;
  const int tokens = chunk.end - chunk.first;
  const int size = chunk.shape.value_size;
  const int own = member * chunk.heads + chunk.head;
  float* head = chunk.page + member * layout.value_head_floats;
  for (int column = 0; column < layout.value_size; column += kStateColumns) {
    probe<kStateVectors>(probes, 2 * tokens, chunk.key_size, head + layout.state + column * chunk.key_size,
                         probed.recalled + column, layout.value_size);
  }
  for (int row = 0; row < tokens; ++row) {
    const int token = chunk.first + row;
    const ptrdiff_t place = static_cast<ptrdiff_t>(row) * chunk.heads * chunk.shape.group + own;
    float* decay = head + layout.decays + token;
    *decay =
        (token > 0 ? decay[-1] : 0) + decay_logarithm(chunk.rates[own], chunk.decays[place] + chunk.decay_bias[own]);
    const Probed pair{probed.overlaps + 2 * row * kChunkTokens, probed.recalled + 2 * row * layout.value_size};
    take_token(layout, head, token, 1 / (1 + __builtin_expf(-chunk.strengths[place])),
               mixed + row * layout.channels + 2 * layout.key_size + member * layout.value_size, pair);
    float* result = pair.recalled + layout.value_size;
    normalize(result, chunk.norm, chunk.epsilon, size, result);
    gate_with<Activation::silu>(chunk.gates + place * size, result, size, chunk.out + place * size);
  }
}

inline void recur(const DeltaChunk& chunk) {
  const StateLayout& layout = chunk.layout;
  const int tokens = chunk.end - chunk.first;
  const int size = chunk.key_size;
  if (chunk.first == 0) start_chunk(chunk);
  float* mixed = chunk.scratch;
  float* probes = mixed + kChunkTokens * layout.channels;
  float* overlaps = probes + 2 * kChunkTokens * layout.key_size;

  convolve(chunk, chunk.head * size, 0, size, mixed);
  convolve(chunk, (chunk.heads + chunk.head) * size, layout.key_size, size, mixed);
  for (int member = 0; member < chunk.shape.group; ++member) {
    convolve(chunk, 2 * chunk.heads * size + (member * chunk.heads + chunk.head) * chunk.shape.value_size,
             2 * layout.key_size + member * layout.value_size, chunk.shape.value_size, mixed);
  }

  // The norm is by the mean square, and so the root of the size too large.
  const float share = 1 / static_cast<float>(size);
  float* keys = chunk.page + layout.keys;
  for (int row = 0; row < tokens; ++row) {
    float* key = probes + 2 * row * size;
    normalize(mixed + row * layout.channels + layout.key_size, nullptr, 1e-6F * share, size, key);
    scale(key, __builtin_sqrtf(share), size, key);
    normalize(mixed + row * layout.channels, nullptr, 1e-6F * share, size, key + size);
    scale(key + size, share, size, key + size);
    for (int index = 0; index < size; ++index) keys[index * kChunkTokens + chunk.first + row] = key[index];
  }
  probe<kChunkTokens / kLanes>(probes, 2 * tokens, size, keys, overlaps, kChunkTokens);
  for (int member = 0; member < chunk.shape.group; ++member) {
    run_value_head(chunk, member, mixed, probes, {overlaps, overlaps + 2 * kChunkTokens * kChunkTokens});
  }
}

}  // namespace
}  // namespace caravan::cpu
