#pragma once

#include <numeric>

#include "model/executor.h"
#include "support/random_weights.h"

namespace caravan::testing {

using Signals = std::vector<AttentionSignals>;

struct Reading {
  std::vector<float> logits;
  Signals signals;
};

// Reads out every token, in full batches and with as many in flight as the executor takes.
inline Reading read_signals(Executor& executor, const Capacity& capacity, std::span<const Token> tokens,
                            bool reads_attention = true) {
  PageTable pages(pages_for(static_cast<int>(tokens.size())));
  std::iota(pages.begin(), pages.end(), 0);
  const std::vector<PageTable> tables(capacity.pages.size(), pages);
  Reading reading;
  int flights = 0;
  for (int first = 0; !tokens.empty() || flights > 0; --flights) {
    for (; !tokens.empty() && flights < executor.depth(); ++flights) {
      const int rows = std::min(capacity.batch_rows, static_cast<int>(tokens.size()));
      executor.submit({{tokens.begin(), tokens.begin() + rows}, {{rows, first, rows, tables, 0, reads_attention}}});
      tokens = tokens.subspan(rows);
      first += rows;
    }
    std::ranges::copy(executor.next(), std::back_inserter(reading.logits));
    std::ranges::copy(executor.attention(), std::back_inserter(reading.signals));
  }
  return reading;
}

inline bool same_signals(std::span<const AttentionSignals> left, std::span<const AttentionSignals> right) {
  return !left.empty() && std::ranges::equal(std::as_bytes(left), std::as_bytes(right));
}

// The largest error of any signal: of the entropy in bits, and of the others as a share of their size.
inline float signal_difference(const Signals& actual, const Signals& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  std::vector<float> errors;
  for (size_t row = 0; row < actual.size(); ++row) {
    const AttentionSignals& ours = actual[row];
    const AttentionSignals& truth = expected[row];
    // Heads that see one position cannot disagree, so there the error is taken as it is.
    const float usual = truth.disagreement > 1e-6F ? truth.disagreement : 1;
    errors.insert(errors.end(), {ours.entropy - truth.entropy, (ours.spread - truth.spread) / (1 + truth.spread),
                                 (ours.disagreement - truth.disagreement) / usual,
                                 (ours.strength - truth.strength) / truth.strength});
  }
  return largest_difference(errors, std::vector<float>(errors.size()));
}

}  // namespace caravan::testing
