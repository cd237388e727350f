#pragma once

#include <cstddef>

// What one request may ask for, however it arrives. docs/limits.md states them.
namespace caravan {

inline constexpr size_t kMostStops = 64;
inline constexpr size_t kMostStopBytes = 256;
inline constexpr int kMostAlternatives = 20;

}  // namespace caravan
