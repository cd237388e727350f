#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace caravan::testing {

// One head's attention for one token, in double precision.
struct PlainSoftmax {
  explicit PlainSoftmax(const std::vector<double>& scores) {
    const double top = std::ranges::max(scores);
    double total = 0;
    for (const double score : scores) {
      total += weights.emplace_back(std::exp(score - top));
      strength += std::abs(score) / static_cast<double>(scores.size());
    }
    for (double& weight : weights) {
      weight /= total;
      if (weight > 0) entropy -= weight * std::log2(weight);
    }
  }

  std::vector<double> weights;
  double entropy = 0;
  double strength = 0;
};

}  // namespace caravan::testing
