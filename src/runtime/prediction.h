#pragma once

#include <cstdint>

#include "cpu/isa.h"
#include "runtime/plan.h"

// Times the real kernels on made-up weights, for under a second and within the budget.

namespace caravan {

inline constexpr int kPredictedPromptTokens = 512;

// For one sequence, in tokens a second.
struct Prediction {
  double prefill = 0;      // of kPredictedPromptTokens, into an empty context
  double decode = 0;       // with an empty context
  double decode_full = 0;  // at the end of the planned context
  double bytes_per_second = 0;
};

// As if every weight were in memory.
Prediction predict(const ModelSpec& spec, const Plan& plan, const cpu::Isa& isa);
struct Speed {
  double bytes_per_second = 0;     // of weights, in decoding
  double products_per_second = 0;  // multiply-adds, in reading a prompt
  double sustained_share = 1;      // of those rates, what other programs leave
};
// For any part of a model of this size, mostly of this type.
Speed measure_speed(WeightType type, uint64_t model_bytes, const cpu::Isa& isa, int threads, uint64_t budget_bytes);
// The bytes of weights that decoding reads in a second.
double measure_bandwidth(const cpu::Isa& isa, int threads, uint64_t budget_bytes);

}  // namespace caravan
