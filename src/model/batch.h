#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/token.h"

namespace caravan {

// Page numbers by position / kPageTokens, or in a recurrent group by position / kChunkTokens. A page that is no longer
// needed is kNoPage.
using PageTable = std::vector<int32_t>;
inline constexpr int32_t kNoPage = -1;

// Consecutive tokens of one sequence.
struct BatchSequence {
  int rows = 0;
  int first_position = 0;
  int readout_rows = 0;          // logits are wanted for this many, from the end
  std::vector<PageTable> pages;  // one for each cache group
  int candidates = 0;  // if not 0, only this many of the highest logits matter, and the others may be kLeftOut
  bool reads_attention = false;  // its rows of logits come with AttentionSignals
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
  bool reads_hidden = false;     // the readout is the last hidden rows, normalised, in place of logits

  int readout_rows() const {
    int count = 0;
    for (const BatchSequence& sequence : sequences) count += sequence.readout_rows;
    return count;
  }
  bool reads_attention() const {
    for (const BatchSequence& sequence : sequences) {
      if (sequence.reads_attention && sequence.readout_rows > 0) return !reads_hidden;
    }
    return false;
  }
};

// The early rows and the late ones. The early half makes the copies, and must be a step ahead in every layer.
std::pair<Batch, Batch> halves_of(const Batch& batch);

// What shards have room for, and so what the engine may ask of them.
struct Capacity {
  int context = 0;
  int batch_rows = 0;
  int readout_rows = 0;
  std::vector<int> pages;  // for each cache group
  int lanes = 1;           // with 2, a large batch runs as two halves that take turns
};

}  // namespace caravan
