#pragma once

#include "runtime/cluster_use.h"
#include "runtime/crew.h"
#include "runtime/plan.h"

namespace caravan {

// How a model will run on a crew.
struct ClusterPlan {
  Plan plan;  // the weights' types and where they come from, and the placement's capacity
  Wire wire = Wire::q8_0;
  std::optional<Placement> placement;  // empty if the model does not fit
  std::vector<double> stuck_seconds;   // for each rank: no sublayer should take this long
};

// What the devices should time themselves on, before the type is chosen.
Sample sample_for(const ModelFacts& model, const Wishes& wishes);

// Says which workers cannot be used, and throws if a named split `needs_every_worker`. The shares leave room for
// `needed_context`, if any can. Each node gets its weight, and one whose CPU takes the place of its GPU is changed to
// say so.
ClusterPlan make_cluster_plan(const ModelFacts& model, const Wishes& wishes, const Sample& sample, Crew& crew,
                              bool needs_every_worker = true, int needed_context = 0);

// The choice, the prediction and each device's share, a line each.
std::vector<std::string> placement_text(const Crew& crew, const Placement& placement);
// For each rank.
std::vector<DeviceUse> device_uses(const Crew& crew, const Placement& placement);
std::string why_it_does_not_fit(const Crew& crew, const ClusterPlan& nearest, const Wishes& wishes);
std::string_view name_of(Split split);

}  // namespace caravan
