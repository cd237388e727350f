#pragma once

#include <exception>
#include <optional>
#include <span>

#include "compute/attention_signals.h"
#include "model/batch.h"
#include "model/shard.h"

namespace caravan {

// The logit of a token that a row of candidates leaves out.
inline constexpr float kLeftOut = -1e30F;

// The model now lies on other devices. Every page and every batch in flight is lost, and the rest can go on.
struct Moved : std::exception {
  explicit Moved(Capacity new_capacity) : capacity(std::move(new_capacity)) {}
  Capacity capacity;
};

// Runs batches somewhere, in order. The engine sees nothing else of the model's placement. Any call may throw Moved.
// After another exception, `next` and `prepare` must still be safe to call.
class Executor {
 public:
  virtual ~Executor() = default;

  // How many batches may be in flight.
  virtual int depth() const { return 1; }
  // Called when nothing is running, before new work: the time to take in devices that have come back.
  virtual void prepare() {}
  virtual void submit(const Batch& batch) = 0;
  // The readout of the oldest batch not yet taken, as [readout row][vocabulary or width]. Good until the next call of
  // either.
  virtual std::span<float> next() = 0;
  // For each readout row of what `next` last gave, with zeros where none were asked for. May be empty if no sequence
  // asked.
  virtual std::span<const AttentionSignals> attention() const { return {}; }
};

// One shard that holds the whole model, or two local stages: `front` then has the first layers, and `shard` the rest.
class LocalExecutor final : public Executor {
 public:
  explicit LocalExecutor(Shard& shard, Shard* front = nullptr) : shard_(shard), front_(front) {}

  void submit(const Batch& batch) override;
  std::span<float> next() override { return shard_.readout(shard_.lanes[0]); }
  std::span<const AttentionSignals> attention() const override { return attention_; }

 private:
  Shard& shard_;
  Shard* front_;
  std::vector<AttentionSignals> attention_;
};

}  // namespace caravan
