#include "engine/step_costs.h"

#include <algorithm>
#include <cmath>

namespace caravan {
namespace {

// Hopeful, so that a count which has not been measured gets tried. A share of a step of one row.
constexpr double kGuessedRowCost = 0.06;
constexpr int kStaleSteps = 100;
constexpr double kLevelRate = 0.2;
constexpr double kLeastShapeRate = 0.1;

double guessed(int rows) { return 1 + kGuessedRowCost * (rows - 1); }

}  // namespace

void StepCosts::observe(int rows, double seconds) {
  seconds = std::max(seconds, 1e-9);
  const double most = is_known() ? kMostSurprise * shape_at(rows) : HUGE_VAL;
  Point& point = shape_[rows];
  point.steps_unseen = 0;
  if (point.observations++ == 0) {
    point.cost = std::min(seconds / level_, most);
    return;
  }
  for (auto larger = shape_.upper_bound(rows); larger != shape_.end(); ++larger) {
    if (++larger->second.steps_unseen < kStaleSteps) continue;
    double& cost = larger->second.cost;
    cost = std::min(cost, std::lerp(cost, point.cost * guessed(larger->first) / guessed(rows), kHopeRate));
  }
  const double surprise = std::clamp(seconds / (level_ * point.cost), 1 / kMostSurprise, kMostSurprise);
  const double shape_rate = std::max(kLeastShapeRate, 1.0 / static_cast<double>(point.observations));
  point.cost *= std::pow(surprise, shape_rate);
  level_ *= std::pow(surprise, kLevelRate * (1 - shape_rate));
}

double StepCosts::shape_at(int rows) const {
  const auto above = shape_.lower_bound(rows);
  double cost = HUGE_VAL;
  if (above != shape_.begin() && (above == shape_.end() || above->first != rows)) {
    const auto& [below_rows, below] = *std::prev(above);
    cost = below.cost * guessed(rows) / guessed(below_rows);
    if (above != shape_.end()) {
      cost = std::lerp(below.cost, above->second.cost,
                       static_cast<double>(rows - below_rows) / (above->first - below_rows));
    }
  } else {
    cost = above->second.cost * guessed(rows) / guessed(above->first);
  }
  // More rows never cost less.
  for (auto larger = above; larger != shape_.end(); ++larger) cost = std::min(cost, larger->second.cost);
  return cost;
}

}  // namespace caravan
