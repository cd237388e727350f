#pragma once

#include <cstdint>
#include <functional>

#include "runtime/plan.h"

// Plans for a model that shares the memory budget with others. Its types and context never depend on what else is
// loaded, so neither do its answers.

namespace caravan {

struct Tenancy {
  uint64_t budget_bytes = 0;  // for all the models
  uint64_t taken_bytes = 0;   // at most, by those that are loaded
  // Returns, with the bytes that are left over, once `bytes` of the budget are this model's. May throw.
  std::function<uint64_t(uint64_t bytes)> claim;
};

// Changes the plan that the model would have alone, and claims its memory. It gives up some of a very long context to
// leave room for a small model beside it, and takes KV pages for more sequences from half of what is left.
void settle_in(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const Tenancy& tenancy,
               Plan& plan);

}  // namespace caravan
