#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute/attention_signals.h"
#include "compute/backend.h"
#include "model/batch.h"
#include "model/collective.h"
#include "model/slice.h"

namespace caravan {

// What one rank's heads add to the means over all heads, for one token. The ranks' shares add up.
struct AttentionShare {
  double entropy = 0;
  double squared_entropy = 0;
  double disagreement = 0;
  double strength = 0;

  AttentionShare& operator+=(const AttentionShare& other);
};

// `totals` are the sums of every rank's shares.
std::vector<AttentionSignals> signals_of(std::span<const AttentionShare> totals);

// Measures the attention of a model's last layer. It weighs the keys a second time, so the forward pass is untouched.
// The ranks of a stage exchange one sum: their heads' weights, a value for each position.
class AttentionMeter {
 public:
  // The slice must end with the last layer. The back end must outlive the meter.
  AttentionMeter(Backend& backend, const ModelSpec& spec, const Slice& slice, const Capacity& capacity);

  static size_t bytes(const ModelSpec& spec, const Slice& slice, const Capacity& capacity);
  static size_t most_read_floats(const ModelSpec& spec, const Slice& slice, const Capacity& capacity);

  void clear() { shares_.clear(); }
  // Appends a share for each of the `rows` of `queries`, with zeros for those in no run. Every rank must make the same
  // calls, with no sum under way.
  void measure(const Cache& cache, std::span<const Run> runs, const AttentionShape& shape, const Buffer& queries,
               int rows, Collective& ranks);
  const std::vector<AttentionShare>& shares() const { return shares_; }

 private:
  // Rows that fit in the buffers together.
  struct Round {
    std::vector<Run> runs;
    size_t rows = 0;
    size_t positions = 0;
  };

  void average_heads(const Round& round, const AttentionShape& shape, Collective& ranks);
  void add_up(const Round& round, const AttentionShape& shape, std::span<AttentionShare> shares);

  Backend& backend_;
  const int all_heads_;
  const size_t room_;                  // the most positions in a round; the same on every rank
  std::unique_ptr<Buffer> weights_;    // [row][head][position]
  std::unique_ptr<Buffer> summaries_;  // [row][head] of HeadSummary
  std::unique_ptr<Buffer> means_;      // [row][position], over all heads
  std::vector<float> host_means_;
  std::vector<AttentionShare> shares_;
};

}  // namespace caravan
