#pragma once

#include <memory>

#include "cluster/messages.h"
#include "model/collective.h"
#include "model/shard.h"

namespace caravan {

// One member's part in each step, be it the root or a worker. All of its arguments must outlive it.
class Rank {
 public:
  Rank(Transport& transport, const Formation& formation, int rank, Shard& shard);

  // The member that a worker's steps come from.
  int upstream() const;
  // Runs the batch, and passes it on if a later stage waits for it. `hidden` is what the stage before gave.
  void run(const Batch& batch, std::span<const float> hidden);
  // Of the batch that ran last, on a shard that reads out.
  Readout read_out(const Batch& batch) const;

 private:
  Transport& transport_;
  const Formation& formation_;
  const int rank_;
  Shard& shard_;
  std::unique_ptr<Collective> collective_;
};

// At least the `count` highest, with every tie and every value that is not finite. `first` is the token of logits[0].
RowReadout candidates_of(std::span<const float> logits, Token first, int count);

}  // namespace caravan
