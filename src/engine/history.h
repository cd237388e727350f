#pragma once

#include <algorithm>
#include <vector>

#include "model/batch.h"

namespace caravan {

// A sequence's tokens, and the pages that hold what the model remembers of the first `computed`.
struct History {
  std::vector<Token> tokens;
  int computed = 0;
  std::vector<PageTable> pages;  // for each cache group
  std::vector<int> checkpoints;  // lengths at which a window or a recurrent state is worth keeping

  int pending() const { return static_cast<int>(tokens.size()) - computed; }
};

inline int common_prefix(const History& left, const History& right) {
  return static_cast<int>(std::ranges::mismatch(left.tokens, right.tokens).in1 - left.tokens.begin());
}

}  // namespace caravan
