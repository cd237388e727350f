#pragma once

#include "model/batch.h"
#include "model/collective.h"
#include "model/shard.h"

namespace caravan {

// Runs a batch through a shard's layers. A shard that does not embed starts from what is in `shard.hidden`; one that
// does not read out leaves its result there, and otherwise in `shard.logits` and `shard.meter`.
void forward(Shard& shard, const Batch& batch, Collective& ranks);
// The first step alone, for a shard that embeds for another. The rows are left in `lane.hidden`.
void embed(Shard& shard, Lane& lane, const Batch& batch, Collective& ranks);

}  // namespace caravan
