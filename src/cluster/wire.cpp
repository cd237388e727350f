#include "cluster/wire.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace caravan {
namespace {

constexpr size_t kWireBlockBytes = sizeof(uint16_t) + kWireBlock;

float widened(uint16_t scale) { return std::bit_cast<float>(uint32_t{scale} << 16); }

void encode_block(const float* __restrict values, std::byte* __restrict block) {
  // Bit patterns order as magnitudes do, and a NaN wins.
  int32_t largest = 0;
  for (size_t i = 0; i < kWireBlock; ++i) largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & 0x7FFFFFFF);
  // Rounded up, so that no level passes 127.
  const auto step = std::bit_cast<uint32_t>(std::bit_cast<float>(largest) / 127);
  const auto scale = static_cast<uint16_t>(std::min<uint32_t>(step + 0xFFFF, 0x7FC00000) >> 16);
  std::memcpy(block, &scale, sizeof scale);
  const float inverse = widened(scale) < 1e-30F ? 0 : 1 / widened(scale);
  // Floats near 1.5 * 2^23 are spaced by one, so the sum rounds and leaves the level in its low byte.
  for (size_t i = 0; i < kWireBlock; ++i) {
    block[sizeof scale + i] = static_cast<std::byte>(std::bit_cast<uint32_t>(values[i] * inverse + 0x1.8p23F));
  }
}

template <bool kAdds>
void decode_block(const std::byte* __restrict block, float* __restrict sum, size_t count) {
  uint16_t scale = 0;
  std::memcpy(&scale, block, sizeof scale);
  const auto* levels = reinterpret_cast<const int8_t*>(block + sizeof scale);
  for (size_t i = 0; i < count; ++i) sum[i] = (kAdds ? sum[i] : 0.0F) + static_cast<float>(levels[i]) * widened(scale);
}

template <bool kAdds>
void decode(const std::byte* bytes, std::span<float> sum) {
  size_t first = 0;
  for (; first + kWireBlock <= sum.size(); first += kWireBlock, bytes += kWireBlockBytes) {
    decode_block<kAdds>(bytes, &sum[first], kWireBlock);
  }
  if (first < sum.size()) decode_block<kAdds>(bytes, &sum[first], sum.size() - first);
}

}  // namespace

size_t wire_bytes(Wire wire, size_t floats) {
  return wire == Wire::f32 ? floats * sizeof(float) : (floats + kWireBlock - 1) / kWireBlock * kWireBlockBytes;
}

void to_wire(Wire wire, std::span<const float> values, std::byte* out) {
  if (wire == Wire::f32) {
    std::ranges::copy(std::as_bytes(values), out);
    return;
  }
  for (; values.size() >= kWireBlock; values = values.subspan(kWireBlock), out += kWireBlockBytes)
    encode_block(values.data(), out);
  if (values.empty()) return;
  float last[kWireBlock] = {};
  std::ranges::copy(values, last);
  encode_block(last, out);
}

void from_wire(Wire wire, const std::byte* bytes, std::span<float> sum, bool adds) {
  if (wire == Wire::q8_0) return adds ? decode<true>(bytes, sum) : decode<false>(bytes, sum);
  for (size_t i = 0; i < sum.size(); ++i) {
    float value = 0;
    std::memcpy(&value, bytes + i * sizeof value, sizeof value);
    sum[i] = (adds ? sum[i] : 0.0F) + value;
  }
}

}  // namespace caravan
