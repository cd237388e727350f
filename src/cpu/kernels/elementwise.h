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

inline void gate(Activation activation, float* gates, const float* ups, int count) {
  // (1 + tanh(y)) / 2 is the logistic function of 2y, so the two activations differ only in its argument.
  constexpr float kGeluSlope = -2 * 0.79788456F * kLog2E;
  for (int index = 0; index < count; index += kLanes) {
    const auto value = load<Floats>(gates + index);
    const Floats exponent = activation == Activation::silu
                                ? value * -kLog2E
                                : value * (kGeluSlope + value * value * (kGeluSlope * 0.044715F));
    store(gates + index, logistic(value, exponent) * load<Floats>(ups + index));
  }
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

inline void scale(const float* values, float factor, int count, float* out) {
  int index = 0;
  for (; index + kLanes <= count; index += kLanes) store(out + index, load<Floats>(values + index) * factor);
  for (; index < count; ++index) out[index] = values[index] * factor;
}

}  // namespace
}  // namespace caravan::cpu
