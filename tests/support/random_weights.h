#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "quant/decode.h"
#include "quant/encode.h"
#include "quant/half.h"

namespace caravan::testing {

inline std::vector<float> random_floats(std::mt19937& random, size_t count, float deviation = 1, float mean = 0) {
  std::uniform_real_distribution<float> uniform(-1.732F, 1.732F);
  std::vector<float> values(count);
  for (float& value : values) value = mean + deviation * uniform(random);
  return values;
}

// Where a block keeps its half-precision scales.
inline std::vector<int> scale_offsets(WeightType type) {
  using enum WeightType;
  switch (type) {
    case q4_1:
    case q5_1:
    case q4_k:
    case q5_k: return {0, 2};
    case q2_k: return {80, 82};
    case q3_k: return {108};
    case q6_k: return {208};
    case mxfp4: return {};
    default: return {0};
  }
}

// Quantized blocks are random bytes under modest scales, so every bit pattern of every field turns up.
inline std::vector<std::byte> random_blocks(std::mt19937& random, WeightType type, size_t values) {
  std::vector<std::byte> bytes(row_bytes(type, static_cast<int64_t>(values)));
  if (!is_quantized(type)) {
    encode(type, random_floats(random, values), bytes.data());
    return bytes;
  }
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  const std::vector<int> offsets = scale_offsets(type);
  for (size_t block = 0; block < bytes.size(); block += type_info(type).block_bytes) {
    if (type == WeightType::mxfp4) bytes[block] = static_cast<std::byte>(120 + random() % 8);
    for (const int offset : offsets) {
      const uint16_t half = float_to_f16(random_floats(random, 1, 0.01F)[0]);
      std::memcpy(&bytes[block + offset], &half, sizeof half);
    }
  }
  return bytes;
}

inline bool same_bits(std::span<const float> left, std::span<const float> right) {
  return std::ranges::equal(std::as_bytes(left), std::as_bytes(right));
}

// Infinite if either holds a NaN.
inline float largest_difference(std::span<const float> left, std::span<const float> right) {
  if (left.size() != right.size()) return INFINITY;
  float largest = 0;
  for (size_t index = 0; index < left.size(); ++index) {
    const float difference = std::abs(left[index] - right[index]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

}  // namespace caravan::testing
