#pragma once

#include <memory>
#include <optional>

#include "runtime/copies.h"
#include "runtime/model_files.h"
#include "runtime/plan.h"

namespace caravan {

// The copies of a model whose weights are here; empty if it can have none.
std::optional<CopyShelf> shelf_for(const ModelFiles& files, const ModelFacts& model);
std::set<Mix> kept_mixes(const std::optional<CopyShelf>& shelf);

// The weights in the plan's types: `source` itself, a copy that is kept or is now made, or else `source` converted as
// it is read.
std::unique_ptr<TensorSource> planned_weights(ModelFiles& files, std::unique_ptr<TensorSource> source,
                                              const std::optional<CopyShelf>& shelf, const Plan& plan, bool may_write);

// Whether the disk has room for the plan's copy, with some to spare.
bool has_room_for_copy(const Plan& plan);

}  // namespace caravan
