#include "model/executor.h"

#include "model/forward.h"

namespace caravan {
namespace {

void hand_over(Shard& from, Shard& to, const Batch& batch) {
  const size_t floats = batch.tokens.size() * from.spec.width;
  to.backend.write(*to.lanes[0].hidden, from.backend.read(*from.lanes[0].hidden, floats));
}

}  // namespace

void LocalExecutor::submit(const Batch& batch) {
  Collective alone;
  if (front_ != nullptr) {
    embed(shard_, shard_.lanes[0], batch, alone);
    hand_over(shard_, *front_, batch);
    forward(*front_, batch, alone);
    hand_over(*front_, shard_, batch);
  }
  forward(shard_, batch, alone);
  attention_ = signals_of(shard_.meter->shares());
}

}  // namespace caravan
