#include "engine/pacer.h"

#include <algorithm>
#include <cmath>

namespace caravan {
namespace {

constexpr double kBriskSeconds = 0.14;
constexpr double kCalmSeconds = 1;
// A slow model's prompts must get on too, and need this many rows to use the cores well.
constexpr double kLeastStretch = 1.5;
constexpr double kLeastBriskRows = 4;
constexpr double kLeastCalmRows = 64;
constexpr double kMostGrowth = 1.5;

}  // namespace

void Pacer::observe(bool had_readers, int prompt_rows, double seconds) {
  if (prompt_rows == 0) {
    writing_seconds_ = writing_seconds_ == 0 ? seconds : std::lerp(writing_seconds_, seconds, 0.25);
    return;
  }
  double& rows = had_readers ? brisk_rows_ : calm_rows_;
  const double wanted = had_readers ? std::max(kBriskSeconds, kLeastStretch * writing_seconds_) : kCalmSeconds;
  const double fitting = prompt_rows * std::min(kMostGrowth, wanted / seconds);
  // A quick step with few rows says nothing against more.
  rows = std::max(seconds > wanted ? fitting : std::max(rows, fitting), had_readers ? kLeastBriskRows : kLeastCalmRows);
}

}  // namespace caravan
