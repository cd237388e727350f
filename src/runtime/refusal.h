#pragma once

#include <string>
#include <vector>

#include "runtime/plan.h"

// `to_download` is the model's name if its weights are still on the hub, which may then be asked for smaller files.

namespace caravan {

// What the user can do about a model that does not fit. Each option that it names is planned first, and fits.
std::vector<std::string> ways_out(const ModelFacts& model, const Machine& machine, const Wishes& wishes,
                                  const std::string& to_download = {});

// The plan, if it fits. Throws, with the figures and the ways out, if it does not.
Plan plan_or_refuse(const ModelFacts& model, const Machine& machine, const Wishes& wishes,
                    const std::string& to_download = {});

}  // namespace caravan
