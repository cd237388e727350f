#pragma once

#include <cstring>

namespace caravan {

// Four floats, which every baseline processor works on at once.
using Lanes = float __attribute__((vector_size(16)));

inline Lanes load_lanes(const float* values) {
  Lanes lanes;
  std::memcpy(&lanes, values, sizeof lanes);
  return lanes;
}

// `b` where either is NaN.
inline Lanes larger(Lanes a, Lanes b) { return a > b ? a : b; }

}  // namespace caravan
