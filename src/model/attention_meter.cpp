#include "model/attention_meter.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>

namespace caravan {
namespace {

// Rows share a round, and so one reading of the keys and one exchange, while they see no more positions than this.
constexpr size_t kSharedPositions = 16384;
constexpr size_t kSummaryFloats = sizeof(HeadSummary) / sizeof(float);

size_t own_heads(const Slice& slice) { return slice.parts.back().heads.size(); }

size_t room_for(const ModelSpec& spec, const Capacity& capacity) {
  const int window = spec.layers.back().window;
  size_t pages = pages_for(capacity.context);
  // A window may start anywhere in a page.
  if (window != 0) pages = std::min<size_t>(pages, pages_for(window) + 1);
  const size_t one_row = pages * kPageTokens;
  return std::max(one_row, std::min(one_row * capacity.readout_rows, kSharedPositions));
}

size_t summary_floats(size_t room, size_t heads) { return room / kPageTokens * heads * kSummaryFloats; }

// Calls visit(row, position) for each token.
void for_tokens(std::span<const Run> runs, const auto& visit) {
  for (const Run& run : runs) {
    for (int token = 0; token < run.rows; ++token) visit(run.first_row + token, run.first_position + token);
  }
}

// The loops below take whole pages, and keep a sum for each slot, which lets the compiler use vectors.
void mean_of_heads(const float* __restrict weights, int heads, int all_heads, size_t positions,
                   float* __restrict means) {
  std::fill_n(means, positions, 0.0F);
  const float share = 1 / static_cast<float>(all_heads);
  for (int head = 0; head < heads; ++head, weights += positions) {
    for (size_t page = 0; page < positions; page += kPageTokens) {
      for (size_t slot = 0; slot < kPageTokens; ++slot) means[page + slot] += weights[page + slot] * share;
    }
  }
}

double distance(const float* weights, const float* means, size_t positions) {
  float sums[kPageTokens] = {};
  for (size_t page = 0; page < positions; page += kPageTokens) {
    for (size_t slot = 0; slot < kPageTokens; ++slot) sums[slot] += std::abs(weights[page + slot] - means[page + slot]);
  }
  return std::accumulate(sums, sums + kPageTokens, 0.0);
}

}  // namespace

AttentionShare& AttentionShare::operator+=(const AttentionShare& other) {
  entropy += other.entropy;
  squared_entropy += other.squared_entropy;
  disagreement += other.disagreement;
  strength += other.strength;
  return *this;
}

std::vector<AttentionSignals> signals_of(std::span<const AttentionShare> totals) {
  std::vector<AttentionSignals> signals;
  signals.reserve(totals.size());
  for (const AttentionShare& total : totals) {
    const double variance = std::max(0.0, total.squared_entropy - total.entropy * total.entropy);
    signals.push_back({static_cast<float>(total.entropy), static_cast<float>(variance),
                       static_cast<float>(total.disagreement), static_cast<float>(total.strength)});
  }
  return signals;
}

AttentionMeter::AttentionMeter(Backend& backend, const ModelSpec& spec, const Slice& slice, const Capacity& capacity)
    : backend_(backend),
      all_heads_(spec.layers.back().heads),
      room_(room_for(spec, capacity)),
      weights_(backend.make_buffer(room_ * own_heads(slice))),
      summaries_(backend.make_buffer(summary_floats(room_, own_heads(slice)))),
      means_(backend.make_buffer(room_)) {}

size_t AttentionMeter::bytes(const ModelSpec& spec, const Slice& slice, const Capacity& capacity) {
  const size_t room = room_for(spec, capacity);
  // The means are in a buffer, and in a vector that may hold twice its size.
  return sizeof(float) * (room * (own_heads(slice) + 3) + summary_floats(room, own_heads(slice)));
}

size_t AttentionMeter::most_read_floats(const ModelSpec& spec, const Slice& slice, const Capacity& capacity) {
  return room_for(spec, capacity) * std::max<size_t>(1, own_heads(slice));
}

void AttentionMeter::measure(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape,
                             const Buffer& queries, int rows, Collective& ranks) {
  shares_.resize(shares_.size() + rows);
  Round round;
  const auto finish_round = [&] {
    backend_.weigh(cache, round.runs, shape, queries, *weights_, *summaries_);
    average_heads(round, shape, ranks);
    add_up(round, shape, std::span(shares_).last(rows));
    round = {};
  };
  for (const Run& run : runs) {
    for (int token = 0; token < run.rows; ++token) {
      const size_t positions = shape.paged_positions(run.first_position + token);
      assert(positions <= room_);
      if (round.positions + positions > room_) finish_round();
      if (token == 0 || round.rows == 0) {
        round.runs.push_back({run.first_row + token, 0, run.first_position + token, run.pages});
      }
      ++round.runs.back().rows;
      ++round.rows;
      round.positions += positions;
    }
  }
  if (round.rows > 0) finish_round();
}

// Rows are whole pages, so a wire that rounds in blocks never mixes two of them.
void AttentionMeter::average_heads(const Round& round, const AttentionShape& shape, Collective& ranks) {
  const float* weights = backend_.read(*weights_, round.positions * shape.heads).data();
  host_means_.resize(round.positions);
  size_t done = 0;
  for_tokens(round.runs, [&](int /*row*/, int position) {
    const size_t positions = shape.paged_positions(position);
    mean_of_heads(weights + done * shape.heads, shape.heads, all_heads_, positions, &host_means_[done]);
    done += positions;
  });
  backend_.write(*means_, host_means_);
  ranks.start(backend_, *means_, round.positions);
  ranks.finish();
  std::ranges::copy(backend_.read(*means_, round.positions), host_means_.begin());
}

void AttentionMeter::add_up(const Round& round, const AttentionShape& shape, std::span<AttentionShare> shares) {
  const float* summary = backend_.read(*summaries_, round.rows * shape.heads * kSummaryFloats).data();
  for_tokens(round.runs, [&](int row, int /*position*/) {
    for (int head = 0; head < shape.heads; ++head, summary += kSummaryFloats) {
      const double entropy = summary[0];
      const double strength = summary[1];
      shares[row] += {entropy / all_heads_, entropy * entropy / all_heads_, 0, strength / all_heads_};
    }
  });

  const float* weights = backend_.read(*weights_, round.positions * shape.heads).data();
  const float* means = host_means_.data();
  for_tokens(round.runs, [&](int row, int position) {
    const size_t positions = shape.paged_positions(position);
    const int seen = position + 1 - shape.first_seen(position);
    for (int head = 0; head < shape.heads; ++head, weights += positions) {
      shares[row].disagreement += distance(weights, means, positions) / all_heads_ / seen;
    }
    means += positions;
  });
}

}  // namespace caravan
