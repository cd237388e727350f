#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "base/stopwatch.h"

namespace caravan {

inline constexpr double kSecondsPerMeasure = 0.25;

// The lower quartile of as many calls as there is time for: early ones are slowed by new threads and fresh pages.
inline double seconds_of(const std::function<void()>& work, double patience = kSecondsPerMeasure) {
  constexpr size_t kMostPasses = 500;
  std::vector<double> times;
  for (const Stopwatch all; times.empty() || (times.size() < kMostPasses && all.seconds() < patience);) {
    const Stopwatch one;
    work();
    times.push_back(one.seconds());
  }
  std::ranges::sort(times);
  return times[times.size() / 4];
}

// The same after a first call, in which a GPU's driver compiles shaders.
inline double warm_seconds(const std::function<void()>& work, double patience) {
  work();
  return seconds_of(work, patience);
}

}  // namespace caravan
