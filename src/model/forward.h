#pragma once

#include "model/batch.h"
#include "model/collective.h"
#include "model/shard.h"

namespace caravan {

// Runs a batch through a shard's layers. A shard that does not embed starts from what it took over; one that does not
// read out has its result to hand over, and otherwise leaves it in its lanes and its meter.
void forward(Shard& shard, const Batch& batch, Collective& ranks);
// The first step alone, for a shard that embeds for another. The rows are left in `lane.hidden`.
void embed(Shard& shard, Lane& lane, const Batch& batch, Collective& ranks);

}  // namespace caravan
