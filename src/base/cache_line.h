#pragma once

#include <cstddef>

namespace caravan {

inline constexpr int kCacheLine = 64;

static constexpr size_t whole_cache_lines(size_t bytes) { return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine; }

}  // namespace caravan
