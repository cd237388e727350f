#pragma once

// Attention over one span of keys. A key that a query cannot see gets a weight of exactly zero, so a query's result
// does not depend on which other queries share its tile.

#include "cpu/kernels/cache_pages.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/kernels/row_tiles.h"

namespace caravan::cpu {
namespace {

inline constexpr float kHidden = -__builtin_inff();

inline void merge(Softmax& into, float* into_sums, Softmax later, const float* later_sums, int size) {
  if (later.total == 0) return;
  if (into.total == 0) {
    into = later;
    for (int index = 0; index < size; index += kLanes) store(into_sums + index, load<Floats>(later_sums + index));
    return;
  }
  // The side with the larger top keeps its weight of one.
  const bool rises = later.top > into.top;
  const Floats shrink = power_of_two(splat(rises ? into.top - later.top : later.top - into.top));
  const float* smaller = rises ? into_sums : later_sums;
  const float* larger = rises ? later_sums : into_sums;
  for (int index = 0; index < size; index += kLanes) {
    store(into_sums + index, fma(load<Floats>(smaller + index), shrink, load<Floats>(larger + index)));
  }
  into = rises ? Softmax{later.top, into.total * shrink[0] + later.total}
               : Softmax{into.top, later.total * shrink[0] + into.total};
}

inline constexpr int kTileColumns = kAttentionVectors * kLanes;

// `keys` counts from the span's start here and below.
template <KvType kType, int kRows>
[[gnu::noinline]] void score(const SpanAttention& span, const float* queries, Visible keys, float* scores) {
  const int size = span.size;
  for (int key = keys.begin; key < keys.end; key += kTileColumns) {
    const int index = key / kPageTokens;
    const std::byte* page = span.pages[index];
    // Ask for what is read next: the span's next keys, or else its first values.
    const std::byte* ahead = (index + 1) * kPageTokens < keys.end
                                 ? span.pages[index + 1]
                                 : span.pages[keys.begin / kPageTokens] + span.values_offset;
    Floats totals[kRows][kAttentionVectors] = {};
    multiply_rows(totals, queries, size, 0, size, [&](int dimension, int vector) CARAVAN_LAMBDA {
      const int token = key % kPageTokens + vector * kLanes;
      if (vector * kLanes * Page<kType>::kValueBytes % kCacheLine == 0) {
        __builtin_prefetch(ahead +
                           (static_cast<ptrdiff_t>(dimension) * kPageTokens + token) * Page<kType>::kValueBytes);
      }
      return Page<kType>::keys(page, size, dimension, token);
    });
    store_rows(totals, scores + key, kSpanTokens);
  }
}

// Turns one row's scores over `keys`, which start and end on whole vectors, into weights.
inline Softmax weigh(float* scores, Visible keys, Visible seen) {
  for (int key = keys.begin; key < lesser(seen.begin, keys.end); ++key) scores[key] = kHidden;
  for (int key = greater(seen.end, keys.begin) / kLanes * kLanes; key < keys.end; key += kLanes) {
    store(scores + key, lane_numbers() + key < seen.end ? load<Floats>(scores + key) : splat(kHidden));
  }
  Floats tops[2] = {splat(-3e38F), splat(-3e38F)};
  for (int key = keys.begin; key < keys.end; key += 2 * kLanes) {
    tops[0] = maximum(tops[0], load<Floats>(scores + key));
    tops[1] = maximum(tops[1], load<Floats>(scores + key + kLanes));
  }
  const float top = largest_lane(maximum(tops[0], tops[1]));
  Floats total = {};
  for (int key = keys.begin; key < keys.end; key += kLanes) {
    const Floats weights = power_of_two(load<Floats>(scores + key) - top);
    store(scores + key, weights);
    total += weights;
  }
  return {top, lane_sum(total)};
}

template <KvType kType, int kRows, int kVectors>
[[gnu::noinline]] void mix(const SpanAttention& span, const float* weights, Visible keys, int dimension, float* sums) {
  const int size = span.size;
  Floats totals[kRows][kVectors] = {};
  for (int index = keys.begin / kPageTokens; index * kPageTokens < keys.end; ++index) {
    const int first = index * kPageTokens;
    const std::byte* page = span.pages[index] + span.values_offset;
    // Ask for what is read next: the span's next values, or else the next span's keys.
    const std::byte* next = span.pages[index + 1];
    const std::byte* ahead = next == nullptr                     ? page
                             : first + kPageTokens < kSpanTokens ? next + span.values_offset
                                                                 : next;
    multiply_rows(
        totals, weights + first, kSpanTokens, greater(keys.begin - first, 0), lesser(keys.end - first, kPageTokens),
        [&](int token, int vector) CARAVAN_LAMBDA {
          const int column = dimension + vector * kLanes;
          if (vector * kLanes * Page<kType>::kValueBytes % kCacheLine == 0) {
            __builtin_prefetch(ahead + (static_cast<ptrdiff_t>(token) * size + column) * Page<kType>::kValueBytes);
          }
          return Page<kType>::values(page, size, token, column);
        });
  }
  store_rows(totals, sums + dimension, size);
}

// The keys that any of some rows sees. Rows are in order of position.
CARAVAN_INLINE Visible seen_by(const SpanAttention& span, int first_row, int rows) {
  return {greater(span.visible[first_row].begin - span.first_position, 0),
          lesser(span.visible[first_row + rows - 1].end - span.first_position, kSpanTokens)};
}

// Puts the capped scores in the scratch, and returns their columns: `keys`, widened to whole tiles.
template <KvType kType, int kRows>
CARAVAN_INLINE Visible score_tile(const SpanAttention& span, int first_row, Visible keys) {
  const Visible columns = {keys.begin / kTileColumns * kTileColumns,
                           (keys.end + kTileColumns - 1) / kTileColumns * kTileColumns};
  score<kType, kRows>(span, span.queries + first_row * span.size, columns, span.scratch);
  for (int row = 0; row < kRows && span.cap != 0; ++row) {
    soft_cap(span.scratch + row * kSpanTokens + columns.begin, span.cap, columns.end - columns.begin);
  }
  return columns;
}

template <KvType kType, int kRows>
void attend_tile(const SpanAttention& span, int first_row) {
  const Visible keys = seen_by(span, first_row, kRows);
  if (keys.begin >= keys.end) return;
  const int size = span.size;
  float* scores = span.scratch;
  float* sums = scores + kAttentionTileRows * kSpanTokens;

  const Visible columns = score_tile<kType, kRows>(span, first_row, keys);
  Softmax softmax[kRows];
  for (int row = 0; row < kRows; ++row) {
    softmax[row] = weigh(scores + row * kSpanTokens, columns, seen_by(span, first_row + row, 1));
  }
  int dimension = 0;
  for (; dimension + kTileColumns <= size; dimension += kTileColumns) {
    mix<kType, kRows, kAttentionVectors>(span, scores, keys, dimension, sums);
  }
  if constexpr (kTileColumns > kGroupValues) {
    if (dimension < size) mix<kType, kRows, kGroupValues / kLanes>(span, scores, keys, dimension, sums);
  }
  for (int row = 0; row < kRows; ++row) {
    merge(span.softmax[first_row + row], span.sums + (first_row + row) * size, softmax[row], sums + row * size, size);
  }
}

template <KvType kType>
void attend_span(const SpanAttention& span) {
  for (int row = 0; row < span.rows; row += kAttentionTileRows) {
    with_constant<kAttentionTileRows>(span.rows - row, [&](auto rows) { attend_tile<kType, rows.value>(span, row); });
  }
}

template <KvType kType>
void score_rows(const SpanAttention& span, int first_row) {
  with_constant<kAttentionTileRows>(span.rows - first_row, [&](auto rows) {
    const Visible keys = seen_by(span, first_row, rows.value);
    if (keys.begin < keys.end) score_tile<kType, rows.value>(span, first_row, keys);
  });
}

// Sums move to doubles after each span, since a float that took in a whole long context would lose digits.
inline ScoreSums distribute(float* scores, int count, Visible seen) {
  ScoreSums sums = {};
  Floats tops = splat(kHidden);
  for (int first = 0; first < count; first += kSpanTokens) {
    Floats magnitude = {};
    for (int key = first; key < lesser(count, first + kSpanTokens); key += kLanes) {
      const Ints is_seen = (lane_numbers() + key >= seen.begin) & (lane_numbers() + key < seen.end);
      const auto score = load<Floats>(scores + key);
      magnitude += as<Floats>(as<Ints>(score) & is_seen & 0x7FFFFFFF);
      const Floats masked = is_seen ? score : splat(kHidden);
      store(scores + key, masked);
      tops = maximum(tops, masked);
    }
    sums.magnitude += lane_sum(magnitude);
  }
  const float top = largest_lane(tops);
  for (int first = 0; first < count; first += kSpanTokens) {
    Floats total = {};
    Floats moment = {};
    for (int key = first; key < lesser(count, first + kSpanTokens); key += kLanes) {
      // Finite, so that a weight of zero adds nothing to the moment.
      const Floats below = maximum(splat(-127.0F), load<Floats>(scores + key) - top);
      const Floats weights = power_of_two(below);
      store(scores + key, weights);
      total += weights;
      moment = fma(weights, below, moment);
    }
    sums.total += lane_sum(total);
    sums.moment += lane_sum(moment);
  }
  scale(scores, static_cast<float>(1 / sums.total), count, scores);
  return sums;
}

template <KvType kType>
CacheKernel cache_kernel() {
  return {Page<kType>::write, attend_span<kType>, score_rows<kType>};
}

}  // namespace
}  // namespace caravan::cpu
