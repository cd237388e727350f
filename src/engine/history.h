#pragma once

#include <algorithm>
#include <vector>

#include "compute/cache_shape.h"
#include "model/batch.h"

namespace caravan {

// The chunk that the last of so many tokens is in; -1 for none.
inline int chunk_after(int length) { return (length + kChunkTokens - 1) / kChunkTokens - 1; }

// A sequence's tokens, and the pages that hold what the model remembers of the first `computed`.
struct History {
  std::vector<Token> tokens;
  int computed = 0;
  std::vector<PageTable> pages;  // for each cache group
  std::vector<int> checkpoints;  // lengths at which a window or a recurrent state is worth keeping

  int pending() const { return static_cast<int>(tokens.size()) - computed; }
  bool has_checkpoint_in(int chunk) const { return std::ranges::count(checkpoints, chunk, chunk_after) > 0; }
  void want_checkpoint(int length) {
    if (length > 0 && !has_checkpoint_in(chunk_after(length))) checkpoints.push_back(length);
  }
};

inline int common_prefix(const History& left, const History& right) {
  return static_cast<int>(std::ranges::mismatch(left.tokens, right.tokens).in1 - left.tokens.begin());
}

}  // namespace caravan
