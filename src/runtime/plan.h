#pragma once

#include <cstdint>
#include <optional>

#include "base/machine.h"
#include "compute/cache_shape.h"
#include "formats/tensor_source.h"
#include "model/batch.h"
#include "model/spec.h"
#include "runtime/options.h"

namespace caravan {

// How a model will run. Made before anything is downloaded or loaded.
struct Plan {
  TensorTable tensors;                    // in the types they will have in memory
  std::optional<WeightType> quantize_to;  // what 16- and 32-bit matrices become, if anything
  KvType kv = KvType::f16;
  int threads = 1;
  Capacity capacity;

  uint64_t weight_bytes = 0;
  uint64_t cache_bytes = 0;  // when every page is in use
  uint64_t scratch_bytes = 0;
  uint64_t budget_bytes = 0;

  uint64_t total_bytes() const { return weight_bytes + cache_bytes + scratch_bytes; }
};

// Throws if an option's value is unknown. Needs no model.
void check_options(const LoadOptions& options);
uint64_t memory_budget(const Machine& machine, const LoadOptions& options);

// A pure function. `stored` has the tensors' types in the file, by their GGUF names. Throws, with the figures and
// the ways out, if the model cannot fit.
Plan make_plan(const ModelSpec& spec, const TensorTable& stored, const Machine& machine, const LoadOptions& options);

}  // namespace caravan
