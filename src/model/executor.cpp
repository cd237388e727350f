#include "model/executor.h"

#include "model/forward.h"

namespace caravan {

void LocalExecutor::submit(const Batch& batch) {
  Collective alone;
  forward(shard_, batch, alone);
  readout_rows_ = batch.readout_rows();
}

std::span<float> LocalExecutor::next() {
  return shard_.backend.read(*shard_.logits, readout_rows_ * shard_.spec.vocabulary);
}

}  // namespace caravan
