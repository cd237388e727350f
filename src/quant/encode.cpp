#include "quant/encode.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "quant/coders.h"

namespace caravan {

bool can_hold(WeightType type, std::span<const float> values) {
  // Each is the least that rounds to infinity.
  const float limit = type == WeightType::f32 ? INFINITY : type == WeightType::bf16 ? 0x1.FFp127F : 65520;
  return quant::coders().all_below(values.data(), values.size(), limit);
}

void encode(WeightType type, std::span<const float> values, std::byte* blocks, const float* importance) {
  using enum WeightType;
  const quant::Coders& coders = quant::coders();
  const auto with = [&](quant::Coders::Encoder encoder) { encoder(values.data(), importance, values.size(), blocks); };
  switch (type) {
    case f32: std::ranges::copy(std::as_bytes(values), blocks); return;
    case f16: return with(coders.to_f16);
    case bf16: return with(coders.to_bf16);
    case q8_0: return with(coders.to_q8_0);
    case q4_0: return with(coders.to_q4_0);
    case q5_0: return with(coders.to_q5_0);
    case q5_1: return with(coders.to_q5_1);
    case q4_k: return with(coders.to_q4_k);
    case q5_k: return with(coders.to_q5_k);
    case q6_k: return with(coders.to_q6_k);
    default: fail("Caravan reads {} but cannot write it.", type_info(type).name);
  }
}

}  // namespace caravan
