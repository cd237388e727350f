#pragma once

// The boundary between portable code and code built for one instruction set. Only plain data crosses it.

#include <cstddef>
#include <cstdint>

#include "compute/cache_shape.h"
#include "compute/variants.h"
#include "quant/types.h"

namespace caravan::cpu {

inline constexpr int kPanelRows = 32;
// Activations are encoded in groups of this many, and every dot product takes its groups in order.
inline constexpr int kGroupValues = 32;
// Attention takes keys in spans that start at multiples of this.
inline constexpr int kSpanTokens = 4 * kPageTokens;

static constexpr int groups_in(int columns) { return (columns + kGroupValues - 1) / kGroupValues; }

// Encoded activations are laid out [tile of tokens][group][token in the tile].
struct ActivationFormat {
  // Encodes `groups` groups of one token, `stride` bytes apart. Two formats with the same function are the same.
  void (*encode)(const float* values, int groups, std::byte* out, size_t stride);
  int group_bytes;
  int tile_tokens;
  int top;  // the level of a group's largest magnitude, where activations are int8
};
inline constexpr int kMostTileTokens = 12;
inline constexpr size_t kMostGroupBytes = kGroupValues * sizeof(float);

// One panel of weights times all tokens.
struct PanelProduct {
  const std::byte* panel;
  const std::byte* next_panel;  // fetched into the cache meanwhile
  int groups;
  const std::byte* activations;
  int tokens;
  float* out;  // [token][kPanelRows]
  size_t out_stride;
  float* scratch;  // [token][kPanelRows]
};

struct MatrixKernel {
  ActivationFormat format;
  void (*multiply)(const PanelProduct& product);
};

// A query's unnormalised attention over some keys. Its weighted sum of values is kept beside it.
struct Softmax {
  float top;    // the largest score, as a power of two
  float total;  // the sum of 2^(score - top); 0 if no key was visible
};

// The keys that a query sees, as positions.
struct Visible {
  int begin;
  int end;
};

// Queries of one KV head against one span of keys. A head is padded with zeros to `size`, a multiple of 32.
struct SpanAttention {
  const float* queries;  // [row][size], already scaled
  const Visible* visible;
  int rows;
  int size;
  int first_position;
  // The head's keys and then its values, in each page of this span and in the next span's first; null if unseen.
  const std::byte* pages[kSpanTokens / kPageTokens + 1];
  size_t values_offset;
  Softmax* softmax;  // [row], merged into
  float* sums;       // [row][size], merged into
  float* scratch;    // kAttentionTileRows * (kSpanTokens + size)
  float cap;         // of the scaled scores, or 0
};
inline constexpr int kAttentionTileRows = 6;

struct CacheKernel {
  // `key` and `value` are padded to `size`.
  void (*store)(const float* key, const float* value, int size, int slot, std::byte* keys, std::byte* values);
  void (*attend)(const SpanAttention& attention);
  // Leaves the scores of one tile of rows in the scratch, as [row][kSpanTokens]. Only those of visible keys are good.
  void (*score)(const SpanAttention& attention, int first_row);
};

// Sums over the keys that a query sees, with scores and their top as powers of two.
struct ScoreSums {
  double total;      // of 2^(score - top)
  double moment;     // of 2^(score - top) * (score - top)
  double magnitude;  // of |score|
};

// Tokens [first, end) of one chunk, for one key head and its value heads. Pointers are to whole rows, as in DeltaRule,
// from the first of these tokens on.
struct DeltaChunk {
  StateLayout layout;
  DeltaShape shape;
  int key_size;
  int heads;
  int head;
  int first;
  int end;
  const float* earlier;  // this head's part of the page before, if the chunk starts here and is not the first
  float* page;
  const float* inputs;
  const float* gates;
  const float* strengths;
  const float* decays;
  const float* taps;
  const float* rates;
  const float* decay_bias;
  const float* norm;
  float epsilon;
  float* out;
  float* scratch;  // kChunkTokens * (channels + 2 * (key_size + kChunkTokens + value_size))
};

struct Kernels {
  MatrixKernel (*matrix)(WeightType type);
  CacheKernel (*cache)(KvType type);
  // Merges the attention over later keys into that over earlier ones.
  void (*merge)(Softmax& into, float* into_sums, Softmax later, const float* later_sums, int size);
  // Turns whole pages of scores into weights that sum to one, with zeros outside `seen`.
  ScoreSums (*distribute)(float* scores, int count, Visible seen);
  // With no weights, they are 1.
  void (*normalize)(const float* values, const float* weights, float epsilon, int count, float* out);
  void (*centre)(float* values, int count);
  // With no values, they are 1.
  void (*gate)(Activation activation, const float* gates, const float* values, int count, float* out);
  void (*recur)(const DeltaChunk& chunk);
  // Turns `size` values of one head.
  void (*rotate)(Pairing pairing, float* values, const float* turns, int size);
  void (*add)(float* sum, const float* addend, int count);
  void (*add_scaled)(float* sum, const float* addend, float factor, int count);
  void (*scale)(const float* values, float factor, int count, float* out);
  // values = cap * tanh(values / cap)
  void (*soft_cap)(float* values, float cap, int count);
};

}  // namespace caravan::cpu
