#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "formats/tensor_source.h"

namespace caravan {

// Guesses how much an error in each column of a matrix matters, from the weights alone.
//
// A few of a layer's inputs are far larger than the rest, and training answers them with small weights in the value
// and feed-forward matrices. A column that is small there marks such an input, for every matrix that reads it.
class ColumnImportance {
 public:
  // Each result goes on for `extra` values past the end of a row, into the rows that follow.
  ColumnImportance(const TensorSource& source, size_t extra) : source_(source), extra_(extra) {}

  // From 1 to 512 for each column, or empty if nothing is known. Safe from several threads.
  std::span<const float> of(const std::string& name) const;

 private:
  const TensorSource& source_;
  size_t extra_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::vector<float>> by_witness_;
};

}  // namespace caravan
