#include "model/batch.h"

#include <algorithm>

namespace caravan {

std::pair<Batch, Batch> halves_of(const Batch& batch) {
  int left = static_cast<int>(batch.tokens.size() + 1) / 2;
  const auto middle = batch.tokens.begin() + left;
  Batch early{{batch.tokens.begin(), middle}, {}, batch.copies};
  Batch late{{middle, batch.tokens.end()}};
  early.reads_hidden = late.reads_hidden = batch.reads_hidden;
  for (BatchSequence sequence : batch.sequences) {
    if (const int rows = std::min(left, sequence.rows); rows > 0) {
      BatchSequence& part = early.sequences.emplace_back(sequence);
      part.rows = rows;
      part.readout_rows = std::max(0, sequence.readout_rows - (sequence.rows - rows));
      sequence.rows -= rows;
      sequence.first_position += rows;
      sequence.readout_rows -= part.readout_rows;
      left -= rows;
    }
    if (sequence.rows > 0) late.sequences.push_back(std::move(sequence));
  }
  return {std::move(early), std::move(late)};
}

}  // namespace caravan
