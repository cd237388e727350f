#pragma once

#include <vector>

#include "base/cache_line.h"
#include "base/pages.h"

namespace caravan {

// Packs allocations side by side, so that small ones and the ends of large ones lie in huge pages too. Owns them all.
class PageArena {
 public:
  // What exceeds `expected_bytes` gets a mapping of its own.
  explicit PageArena(size_t expected_bytes) : shared_(expected_bytes) {}

  // Zeroed, and aligned to a cache line.
  std::byte* take(size_t bytes) {
    if (bytes > shared_.size() - used_) return others_.emplace_back(bytes).data();
    std::byte* start = shared_.data() + used_;
    used_ += whole_cache_lines(bytes);
    return start;
  }

 private:
  Pages shared_;
  size_t used_ = 0;
  std::vector<Pages> others_;
};

}  // namespace caravan
