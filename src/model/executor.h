#pragma once

#include <span>

#include "model/batch.h"
#include "model/shard.h"

namespace caravan {

// Runs batches somewhere. The engine sees nothing else of the model's placement.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual void submit(const Batch& batch) = 0;
  // The logits of the oldest batch not yet taken, as [readout row][vocabulary]. Good until the next call of either.
  virtual std::span<float> next() = 0;
};

// One shard that holds the whole model. One batch at a time.
class LocalExecutor final : public Executor {
 public:
  explicit LocalExecutor(Shard& shard) : shard_(shard) {}

  void submit(const Batch& batch) override;
  std::span<float> next() override;

 private:
  Shard& shard_;
  size_t readout_rows_ = 0;
};

}  // namespace caravan
