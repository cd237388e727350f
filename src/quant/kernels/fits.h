#pragma once

// The search for the evenly spaced levels that suit a group of values best.

#include "quant/kernels/lanes.h"

namespace caravan::quant {
namespace {

// A value is stored as the quant that brings scale * quant + base nearest to it.
struct Grid {
  Floats scale{};
  Floats base{};
};

// How many steps a trial grid reaches past the values, at one end or at both. Giving up a whole level makes the rest
// fall elsewhere, which now and then is better. These came within 3% of the error of a search of 144 trials.
inline constexpr float kMargins[] = {-0.4F, -0.1F, 0.2F, 0.9F, 1.9F};
inline constexpr float kMarginPairs[][2] = {{-0.15F, -0.15F}, {0.1F, -0.3F}, {-0.3F, 0.1F}, {0.1F, 0.1F},
                                            {1, 0},           {0, 1},        {1, 1}};

// A value's squared error counts 1 + kEmphasis * (its square / the group's mean square) times. Plain least squares
// would clip the largest weights, which matter most.
inline constexpr float kEmphasis = 0.5F;

// The grid with the least error of those offered. The earlier wins a tie.
struct Best {
  Grid grid;
  Floats error = every(__builtin_inff());

  Ints offer(const Grid& other, Floats its_error) {
    const Ints is_better = its_error < error;
    grid = {is_better ? other.scale : grid.scale, is_better ? other.base : grid.base};
    error = is_better ? its_error : error;
    return is_better;
  }
};

// kCount values that share a grid, with quants from kLow to kHigh. Without kHasBase, the base is zero.
template <int kCount, int kLow, int kHigh, bool kHasBase>
class Group {
 public:
  void take(const Floats* values, const Floats* importance) {
    x_ = values;
    Floats low = values[0];
    Floats high = values[0];
    Floats squares{};
    for (int i = 0; i < kCount; ++i) {
      low = least(low, values[i]);
      high = most(high, values[i]);
      squares += values[i] * values[i];
    }
    low_ = low;
    high_ = high;
    const Floats emphasis = ratio(every(kEmphasis * kCount), squares);
    Floats total{};
    Floats moment{};
    for (int i = 0; i < kCount; ++i) {
      weights_[i] = importance[i] * (1 + emphasis * (values[i] * values[i]));
      total += weights_[i];
      moment += weights_[i] * values[i];
    }
    total_weight_ = total;
    mean_ = moment / total;
  }

  // The value furthest from zero.
  Floats extreme() const { return high_ > -low_ ? high_ : low_; }

  Grid search(bool base_may_be_positive = true) const {
    Best best;
    if constexpr (kHasBase) {
      const Floats low = base_may_be_positive ? low_ : least(low_, Floats{});
      const Floats step = (high_ - low) / float{kHigh};
      for (const auto& [below, beyond] : kMarginPairs) {
        refit({step * (1 + (below + beyond) / kHigh), low - step * below}, best, base_may_be_positive);
      }
    } else {
      // The levels are lopsided, so the scale's sign puts the extreme on the longer side.
      for (const float margin : kMargins) refit({extreme() / (kLow + margin)}, best);
    }
    return best.grid;
  }

  Floats error(const Grid& grid) const {
    const Floats inverse = inverse_of(grid.scale);
    Floats sum{};
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      const Floats miss = above(grid, i) - grid.scale * quant(grid, inverse, i);
      sum += weights_[i] * miss * miss;
    }
    return sum;
  }

  // Counts the quants from kLow.
  void quantize(const Grid& grid, Words* quants) const {
    const Floats inverse = inverse_of(grid.scale);
    for (int i = 0; i < kCount; ++i) quants[i] = to_words(quant(grid, inverse, i) - float{kLow});
  }

 private:
  Floats above(const Grid& grid, int i) const { return kHasBase ? x_[i] - grid.base : x_[i]; }
  Floats quant(const Grid& grid, Floats inverse, int i) const {
    return nearest(clamped(above(grid, i) * inverse, kLow, kHigh));
  }

  // Takes the quants that `trial` gives, and offers the grid that fits those best by least squares. The errors
  // offered leave out a term that is the same for every grid.
  void refit(Grid trial, Best& best, bool base_may_be_positive = true) const {
    const Floats inverse = inverse_of(trial.scale);
    Floats q{};
    Floats qq{};
    Floats qx{};
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      const Floats level = quant(trial, inverse, i);
      const Floats weighted = weights_[i] * level;
      if constexpr (kHasBase) q += weighted;
      qq += weighted * level;
      qx += weighted * x_[i];
    }
    Grid fit{ratio(qx, qq)};
    Floats explained = fit.scale * qx;
    if constexpr (kHasBase) {
      const Floats mean_quant = q / total_weight_;
      const Floats covariance = qx - q * mean_;
      const Floats variance = qq - q * mean_quant;
      // Equal quants leave a variance that is only rounding.
      const Floats scale = variance > qq * 1e-5F ? most(ratio(covariance, variance), Floats{}) : Floats{};
      const Floats base = mean_ - scale * mean_quant;
      const Ints is_allowed = base <= (base_may_be_positive ? __builtin_inff() : 0);
      explained = is_allowed ? scale * covariance : explained - total_weight_ * mean_ * mean_;
      fit = {is_allowed ? scale : fit.scale, is_allowed ? base : Floats{}};
    }
    best.offer(fit, -explained);
  }

  const Floats* x_;
  Floats weights_[kCount];
  Floats low_, high_, total_weight_, mean_;
};

}  // namespace
}  // namespace caravan::quant
