#pragma once

#include <cstdint>
#include <vector>

#include "base/token.h"

namespace caravan {

// Page numbers by position / kPageTokens. A page that has left its window is kNoPage.
using PageTable = std::vector<int32_t>;
inline constexpr int32_t kNoPage = -1;

// Consecutive tokens of one sequence.
struct BatchSequence {
  int rows = 0;
  int first_position = 0;
  int readout_rows = 0;          // logits are wanted for this many, from the end
  std::vector<PageTable> pages;  // one for each cache group
};

struct PageCopy {
  int group = 0;
  int32_t from = 0;
  int32_t to = 0;
};

// One step's work. Prefill and decoding differ only in the counts of rows.
struct Batch {
  std::vector<Token> tokens;  // each sequence's in turn
  std::vector<BatchSequence> sequences;
  std::vector<PageCopy> copies;  // made first, in order

  int readout_rows() const {
    int count = 0;
    for (const BatchSequence& sequence : sequences) count += sequence.readout_rows;
    return count;
  }
};

// What shards have room for, and so what the engine may ask of them.
struct Capacity {
  int context = 0;
  int batch_rows = 0;
  int readout_rows = 0;
  std::vector<int> pages;  // for each cache group
};

}  // namespace caravan
