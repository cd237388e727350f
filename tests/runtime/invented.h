#pragma once

// Models and machines for the planner, which needs only their figures.

#include "model/tensors.h"
#include "runtime/plan.h"

namespace caravan::invented {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

inline ModelFacts with_tensors(const ModelSpec& spec, WeightType type) {
  ModelFacts model{spec, {}, is_quantized(type)};
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    model.stored[tensor.name] = {tensor.is_matrix() ? type : WeightType::f32, shape_of(spec, tensor)};
  }
  return model;
}

inline ModelFacts llama(int layers, int width, int channels, bool tied, WeightType type) {
  ModelSpec spec{"llama", width, 128256, 131072, 1e-5F, tied, {}, {{width / 32, 500000}}};
  spec.layers.assign(layers, {32, 8, width / 32, channels});
  return with_tensors(spec, type);
}
inline ModelFacts small(WeightType type = WeightType::bf16) { return llama(16, 2048, 8192, true, type); }
inline ModelFacts large(WeightType type = WeightType::bf16) { return llama(32, 4096, 14336, false, type); }

inline Machine machine(uint64_t memory) { return {"test", 4, memory, {8, 4, 4}, {.installed = 32 * kGiB}}; }

}  // namespace caravan::invented
