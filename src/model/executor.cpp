#include "model/executor.h"

#include "model/forward.h"

namespace caravan {

void LocalExecutor::submit(const Batch& batch) {
  Collective alone;
  forward(shard_, batch, alone);
  attention_ = signals_of(shard_.meter->shares());
}

}  // namespace caravan
