#pragma once

#include "cpu/simd/simd.h"

namespace caravan::cpu {
namespace {

inline constexpr float kLog2E = 1.44269504F;

// 2^x for x up to 127, within 2e-7 of the result. Exactly 1 at 0, and exactly 0 from -127 down.
CARAVAN_INLINE Floats power_of_two(Floats x) {
  x = maximum(splat(-127.0F), x);
  // The sum rounds x and leaves it in the low bits, already biased as an exponent.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Floats whole = x + kRounder;
  const Floats rest = x - (whole - kRounder);
  Floats series = fma(splat(1.3264727e-3F), rest, splat(9.6715126e-3F));
  series = fma(series, rest, splat(5.5507337e-2F));
  series = fma(series, rest, splat(2.4022242e-1F));
  series = fma(series, rest, splat(6.9314698e-1F));
  series = fma(series, rest, splat(1.0F));
  return series * as<Floats>(as<Words>(whole) << 23);
}

// numerator / (1 + 2^x)
CARAVAN_INLINE Floats logistic(Floats numerator, Floats x) {
  return numerator / (1 + power_of_two(minimum(splat(126.0F), x)));
}

CARAVAN_INLINE Floats silu(Floats x) { return logistic(x, x * -kLog2E); }

// The normal distribution's share below x, within 1e-7 (Abramowitz and Stegun, 7.1.26).
CARAVAN_INLINE Floats normal_share(Floats x) {
  const Floats t = 1 / fma(maximum(x, -x), splat(0.3275911F * 0.70710678F), splat(1.0F));
  Floats series = fma(splat(1.061405429F), t, splat(-1.453152027F));
  series = fma(series, t, splat(1.421413741F));
  series = fma(series, t, splat(-0.284496736F));
  series = fma(series, t, splat(0.254829592F));
  const Floats tail = series * t * 0.5F * power_of_two(x * x * (-0.5F * kLog2E));
  return x < 0 ? tail : 1 - tail;
}

template <Activation kActivation>
CARAVAN_INLINE Floats gated(Floats gate, Floats value) {
  // (1 + tanh(y)) / 2 is the logistic function of 2y.
  constexpr float kGeluSlope = -2 * 0.79788456F * kLog2E;
  if constexpr (kActivation == Activation::silu) {
    return silu(gate) * value;
  } else if constexpr (kActivation == Activation::gelu) {
    return logistic(gate, gate * (kGeluSlope + gate * gate * (kGeluSlope * 0.044715F))) * value;
  } else if constexpr (kActivation == Activation::exact_gelu) {
    return gate * normal_share(gate) * value;
  } else if constexpr (kActivation == Activation::sigmoid) {
    return logistic(value, gate * -kLog2E);
  } else {
    gate = minimum(splat(kClampedLimit), gate);
    value = maximum(splat(-kClampedLimit), minimum(splat(kClampedLimit), value));
    return logistic(gate, gate * (-kClampedSlope * kLog2E)) * (value + 1);
  }
}

template <Activation kActivation>
void gate_with(const float* gates, const float* values, int count, float* out) {
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) {
    const Floats value = values != nullptr ? load<Floats>(values + index) : splat(1.0F);
    store(out + index, gated<kActivation>(load<Floats>(gates + index), value));
  }
  for (; index < count; ++index) {
    out[index] = gated<kActivation>(splat(gates[index]), splat(values != nullptr ? values[index] : 1.0F))[0];
  }
}

inline void gate(Activation activation, const float* gates, const float* values, int count, float* out) {
  using enum Activation;
  switch (activation) {
    case silu: return gate_with<silu>(gates, values, count, out);
    case gelu: return gate_with<gelu>(gates, values, count, out);
    case exact_gelu: return gate_with<exact_gelu>(gates, values, count, out);
    case sigmoid: return gate_with<sigmoid>(gates, values, count, out);
    case clamped_silu: return gate_with<clamped_silu>(gates, values, count, out);
  }
}

inline void scale(const float* values, float factor, int count, float* out) {
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) store(out + index, load<Floats>(values + index) * factor);
  for (; index < count; ++index) out[index] = values[index] * factor;
}

inline void centre(float* values, int count) {
  Floats sums = {};
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) sums += load<Floats>(values + index);
  float total = lane_sum(sums);
  for (; index < count; ++index) total += values[index];
  const float mean = total / static_cast<float>(count);
  for (index = 0; index + kLanes <= count; index += kLanes) store(values + index, load<Floats>(values + index) - mean);
  for (; index < count; ++index) values[index] -= mean;
}

inline void soft_cap(float* values, float cap, int count) {
  const float slope = 2 * kLog2E / cap;
  const auto capped = [&](Floats value) CARAVAN_LAMBDA { return cap - logistic(splat(2 * cap), value * slope); };
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) store(values + index, capped(load<Floats>(values + index)));
  for (; index < count; ++index) values[index] = capped(splat(values[index]))[0];
}

inline void normalize(const float* values, const float* weights, float epsilon, int count, float* out) {
  constexpr int kChains = 4;
  Floats squares[kChains] = {};
  int index = 0;
  for (; index + kChains * kLanes <= count; index += kChains * kLanes) {
    CARAVAN_UNROLL for (int chain = 0; chain < kChains; ++chain) {
      const auto value = load<Floats>(values + index + chain * kLanes);
      squares[chain] = fma(value, value, squares[chain]);
    }
  }
  float total = lane_sum((squares[0] + squares[1]) + (squares[2] + squares[3]));
  for (; index < count; ++index) total += values[index] * values[index];

  const float factor = 1 / __builtin_sqrtf(total / static_cast<float>(count) + epsilon);
  if (weights == nullptr) return scale(values, factor, count, out);
  for (index = 0; index + kLanes <= count; index += kLanes) {
    store(out + index, load<Floats>(values + index) * factor * load<Floats>(weights + index));
  }
  for (; index < count; ++index) out[index] = values[index] * factor * weights[index];
}

inline void rotate_neighbours(float* values, const float* turns, int size) {
  // A lane of 64 bits holds one pair, so shifts swap and copy its halves on any instruction set.
  using Pairs = uint64_t __attribute__((vector_size(sizeof(Floats))));
  int index = 0;
  for (; index + kLanes <= size; index += kLanes) {
    const auto pairs = load<Pairs>(values + index);
    const auto turn = load<Pairs>(turns + index);
    const auto cosines = as<Floats>(turn << 32 | (turn & 0xFFFFFFFF));
    const auto sines = as<Floats>((turn >> 32 << 32 | turn >> 32) ^ 0x80000000);
    store(values + index, as<Floats>(pairs) * cosines + as<Floats>(pairs << 32 | pairs >> 32) * sines);
  }
  for (; index < size; index += 2) {
    const float first = values[index];
    const float second = values[index + 1];
    values[index] = first * turns[index] - second * turns[index + 1];
    values[index + 1] = second * turns[index] + first * turns[index + 1];
  }
}

template <class Value>
CARAVAN_INLINE void turn_across(float* values, const float* turns, int distance) {
  const auto first = load<Value>(values);
  const auto second = load<Value>(values + distance);
  const auto cosine = load<Value>(turns);
  const auto sine = load<Value>(turns + distance);
  store(values, first * cosine - second * sine);
  store(values + distance, second * cosine + first * sine);
}

inline void rotate(Pairing pairing, float* values, const float* turns, int size) {
  if (pairing == Pairing::neighbours) return rotate_neighbours(values, turns, size);
  const int half = size / 2;
  int index = 0;
  for (; index + kLanes <= half; index += kLanes) turn_across<Floats>(values + index, turns + index, half);
  for (; index < half; ++index) turn_across<float>(values + index, turns + index, half);
}

inline void add(float* sum, const float* addend, int count) {
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) {
    store(sum + index, load<Floats>(sum + index) + load<Floats>(addend + index));
  }
  for (; index < count; ++index) sum[index] += addend[index];
}

inline void add_scaled(float* sum, const float* addend, float factor, int count) {
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) {
    store(sum + index, load<Floats>(sum + index) + load<Floats>(addend + index) * factor);
  }
  for (; index < count; ++index) sum[index] += addend[index] * factor;
}

}  // namespace
}  // namespace caravan::cpu
