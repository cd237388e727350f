#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "engine/sampler.h"

namespace caravan {

inline std::vector<float> normal_logits(size_t count, float deviation, std::mt19937& random) {
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

// Sorts everything, then applies each filter as its definition reads.
inline std::vector<double> reference_probabilities(const std::vector<float>& logits, const Sampling& sampling) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return logits[a] > logits[b]; });
  if (sampling.top_k > 0) order.resize(std::min<size_t>(order.size(), sampling.top_k));
  const auto weight = [&](size_t id) {
    return std::exp((double{logits[id]} - logits[order[0]]) / sampling.temperature);
  };
  double total = 0;
  for (const size_t id : order) total += weight(id);

  std::vector<double> probabilities(logits.size());
  double kept = 0;
  for (const size_t id : order) {
    if (weight(id) < sampling.min_p) break;
    probabilities[id] = weight(id);
    kept += weight(id);
    if (kept >= sampling.top_p * total) break;
  }
  for (double& probability : probabilities) probability /= kept;
  return probabilities;
}

// Pearson's test, with rare tokens pooled. The bound is over five standard deviations out.
inline void expect_distribution(const std::vector<int>& counts, const std::vector<double>& probabilities) {
  const double draws = std::accumulate(counts.begin(), counts.end(), 0.0);
  double statistic = 0;
  double bins = 0;
  double observed = 0;
  double expected = 0;
  for (size_t id = 0; id < counts.size(); ++id) {
    ASSERT_TRUE(counts[id] == 0 || probabilities[id] > 0) << "drew token " << id << ", which is filtered out";
    observed += counts[id];
    expected += draws * probabilities[id];
    if (expected < 10) continue;
    statistic += (observed - expected) * (observed - expected) / expected;
    ++bins;
    observed = expected = 0;
  }
  EXPECT_LT(statistic, bins + 5 * std::sqrt(2 * bins) + 10);
}

}  // namespace caravan
