#pragma once

#include <cstddef>

namespace caravan::quant {

// The conversions that set the pace of quantizing, built once for each instruction set. All give the same bits.
// A count is of values, and is a whole number of blocks.
struct Coders {
  // `importance` may be null, and only the encoders that search heed it.
  using Encoder = void (*)(const float* values, const float* importance, size_t count, std::byte* blocks);
  using Decoder = void (*)(const std::byte* blocks, size_t count, float* values);

  bool (*all_below)(const float* values, size_t count, float magnitude);  // false for a NaN
  Decoder from_f16, from_bf16;
  Encoder to_f16, to_bf16, to_q8_0, to_q4_0, to_q5_0, to_q5_1, to_q4_k, to_q5_k, to_q6_k;
};

extern const Coders baseline_kernels;
// The fastest that this processor runs, unless CARAVAN_ISA is "scalar".
const Coders& coders();

}  // namespace caravan::quant
