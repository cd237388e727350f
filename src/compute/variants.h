#pragma once

namespace caravan {

// What a gate g makes of the value v that it meets.
enum class Activation {
  silu,          // g * sigmoid(g) * v
  gelu,          // the form with tanh, times v
  exact_gelu,    // the form with erf, times v
  sigmoid,       // sigmoid(g) * v
  clamped_silu,  // g * sigmoid(kClampedSlope * g) * (v + 1), with g and |v| cut down to kClampedLimit
};
inline constexpr float kClampedSlope = 1.702F;
inline constexpr float kClampedLimit = 7;

// Which two values RoPE turns together: 2i and 2i + 1, or i of the first half and i of the second.
enum class Pairing { neighbours, halves };

}  // namespace caravan
