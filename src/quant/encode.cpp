#include "quant/encode.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "quant/half.h"

namespace caravan {
namespace {

constexpr int kBlockValues = 32;

// Compares bit patterns, which vectorises and lets a NaN win.
float largest_magnitude(const float* values) {
  int32_t largest = 0;
  for (int i = 0; i < kBlockValues; ++i) largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & 0x7FFFFFFF);
  return std::bit_cast<float>(largest);
}

// Floats near 1.5 * 2^23 are spaced by one, so the sum rounds and leaves the integer in the low bits.
int nearest(float value) { return static_cast<int16_t>(std::bit_cast<uint32_t>(value + 0x1.8p23F)); }

// Returns the reciprocal of the scale as it was stored.
float store_scale(float scale, uint8_t* block) {
  const uint16_t half = float_to_f16(scale);
  std::memcpy(block, &half, sizeof half);
  const float stored = f16_to_float(half);
  return stored == 0 ? 0 : 1 / stored;
}

void encode_q8_0(const float* __restrict values, uint8_t* __restrict block) {
  const float inverse = store_scale(largest_magnitude(values) / 127, block);
  for (int i = 0; i < kBlockValues; ++i) block[2 + i] = std::clamp(nearest(values[i] * inverse), -127, 127);
}

void encode_q4_0(const float* __restrict values, uint8_t* __restrict block) {
  // The levels run from -8 to 7, so the scale's sign puts the largest value on -8.
  const float largest = largest_magnitude(values);
  const bool positive = std::count(values, values + kBlockValues, largest) > 0;
  const float inverse = store_scale(largest / (positive ? -8.0F : 8.0F), block);
  const auto level = [&](int i) { return std::clamp(nearest(values[i] * inverse) + 8, 0, 15); };
  for (int i = 0; i < kBlockValues / 2; ++i) block[2 + i] = level(i) | level(i + kBlockValues / 2) << 4;
}

template <uint16_t (*kNarrow)(float)>
void encode_half(const float* value, uint8_t* block) {
  const uint16_t half = kNarrow(*value);
  std::memcpy(block, &half, sizeof half);
}

void encode_f32(const float* value, uint8_t* block) { std::memcpy(block, value, sizeof *value); }

template <WeightType kType, void (*kEncode)(const float*, uint8_t*)>
void encode_as(std::span<const float> values, std::byte* blocks) {
  constexpr TypeInfo kInfo = type_info(kType);
  for (size_t index = 0; index < values.size() / kInfo.block_values; ++index) {
    kEncode(&values[index * kInfo.block_values], reinterpret_cast<uint8_t*>(blocks) + index * kInfo.block_bytes);
  }
}

}  // namespace

void encode(WeightType type, std::span<const float> values, std::byte* blocks) {
  using enum WeightType;
  switch (type) {
    case f32: return encode_as<f32, encode_f32>(values, blocks);
    case f16: return encode_as<f16, encode_half<float_to_f16>>(values, blocks);
    case bf16: return encode_as<bf16, encode_half<float_to_bf16>>(values, blocks);
    case q8_0: return encode_as<q8_0, encode_q8_0>(values, blocks);
    case q4_0: return encode_as<q4_0, encode_q4_0>(values, blocks);
    default: fail("Caravan reads {} but cannot write it.", type_info(type).name);
  }
}

}  // namespace caravan
