#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace caravan {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

// Text that remembers which bytes a caller supplied. No control token is matched in those.
struct MarkedText {
  std::string text;
  std::vector<ByteRange> supplied;  // sorted and disjoint
};

}  // namespace caravan
