#pragma once

#include <bit>
#include <cstdint>

namespace caravan {

inline float f16_to_float(uint16_t half) {
  const uint32_t magnitude = static_cast<uint32_t>(half & 0x7FFF) << 13;
  // The product moves the exponent's bias from 15 to 127, and is right for subnormals too.
  uint32_t bits = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  if (magnitude >= 0x0F800000) bits |= 0x7F800000;
  return std::bit_cast<float>(bits | static_cast<uint32_t>(half & 0x8000) << 16);
}

// Rounds to the nearest value, ties to even.
inline uint16_t float_to_f16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  if (bits > 0x7F800000) return sign | 0x7E00;
  if (bits >= 0x477FF000) return sign | 0x7C00;
  // Floats near 0.5 are spaced as subnormal halves are, so the sum does the rounding.
  if (bits < 0x38800000) return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + 0.5F) & 0x7FF);
  return sign | (bits - 0x38000000 + 0xFFF + (bits >> 13 & 1)) >> 13;
}

inline float bf16_to_float(uint16_t half) { return std::bit_cast<float>(static_cast<uint32_t>(half) << 16); }

inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return bits >> 16 | 0x40;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace caravan
