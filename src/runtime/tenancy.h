#pragma once

#include <cstdint>
#include <functional>

#include "runtime/plan.h"

// Plans for a model that shares the memory budget with others. Its types and context never depend on what else is
// loaded, so neither do its answers.

namespace caravan {

// Bytes of the machine's budget, and of the GPU's. What a GPU holds in shared memory is in both.
struct Claim {
  uint64_t memory = 0;
  uint64_t gpu = 0;
};

struct Tenancy {
  uint64_t budget_bytes = 0;    // for all the models
  uint64_t gpu_free_bytes = 0;  // before any was loaded; 0 if there was no GPU
  Claim taken;                  // at most, by those that are loaded
  // Returns, with what is left over, once so much is this model's. May throw.
  std::function<Claim(Claim)> claim;
};

// Changes the plan that the model would have alone, and claims its memory. It gives up some of a very long context to
// leave room for a small model beside it, and takes KV pages for more sequences from half of what is left.
void settle_in(const ModelFacts& model, const Machine& machine, const Wishes& wishes, const Tenancy& tenancy,
               Plan& plan);

}  // namespace caravan
