#pragma once

namespace caravan {

// `least` if none above it passes.
int largest_passing(int least, int most, const auto& passes) {
  while (least < most) {
    const int middle = most - (most - least) / 2;
    passes(middle) ? least = middle : most = middle - 1;
  }
  return least;
}

}  // namespace caravan
