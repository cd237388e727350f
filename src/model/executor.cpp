#include "model/executor.h"

#include "model/forward.h"

namespace caravan {

void LocalExecutor::submit(const Batch& batch) {
  Collective alone;
  if (front_ != nullptr) {
    embed(shard_, shard_.lanes[0], batch, alone);
    front_->take_over(shard_.hand_over(batch.tokens.size()));
    forward(*front_, batch, alone);
    shard_.take_over(front_->hand_over(batch.tokens.size()));
  }
  forward(shard_, batch, alone);
  attention_ = signals_of(shard_.meter->shares());
}

}  // namespace caravan
