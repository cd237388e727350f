#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace caravan {

// Far above any real model's sizes, and low enough that products of them cannot overflow.
inline constexpr int kMostLayers = 1024;
inline constexpr int kMostHeads = 1024;
inline constexpr int kMostHeadSize = 1024;
inline constexpr int kMostDeltaGroup = 64;
inline constexpr int kMostExperts = 1024;
inline constexpr int kMostTokenTypes = 1024;
inline constexpr int kMostWidth = 1 << 20;
inline constexpr int kMostVocabulary = 1 << 22;
inline constexpr int kMostContext = 1 << 30;

inline int checked_size(std::string_view name, int64_t value, int most) {
  if (value < 1 || value > most) fail("The model's {} is {}; it must be from 1 to {}.", name, value, most);
  return static_cast<int>(value);
}

}  // namespace caravan
