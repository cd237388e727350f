#include "quant/decode.h"

#include <cmath>
#include <cstring>

#include "quant/codebooks.h"
#include "quant/coders.h"
#include "quant/half.h"

namespace caravan {
namespace {

// One block's bytes. Each member named for a type gives the block's value number `i`.
struct Block {
  const uint8_t* bytes;

  template <class T>
  T read(int offset) const {
    T value;
    std::memcpy(&value, bytes + offset, sizeof value);
    return value;
  }
  float half(int offset) const { return f16_to_float(read<uint16_t>(offset)); }
  int bits(int offset, int first, int count) const { return bytes[offset] >> first & ((1 << count) - 1); }
  // Of 16 bytes, the low nibbles hold values 0 to 15 and the high ones the rest.
  int nibble(int offset, int i) const { return bits(offset + i % 16, i / 16 * 4, 4); }
  int five_bits(int offset, int i) const { return bits(offset + i / 8, i % 8, 1) << 4 | nibble(offset + 4, i); }
  // Each 32 bytes hold 128 values, 32 to a bit position.
  int two_bits(int offset, int i) const { return bits(offset + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2); }
  int k_nibble(int offset, int i) const { return bits(offset + i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4); }
  // Q4_K and Q5_K keep eight 6-bit scales and eight 6-bit minimums in bytes 4 to 15.
  float k_value(int i, int quant) const {
    const int group = i / 32;
    const int scale = group < 4 ? bits(4 + group, 0, 6) : bits(8 + group, 0, 4) | bits(group, 6, 2) << 4;
    const int minimum = group < 4 ? bits(8 + group, 0, 6) : bits(8 + group, 4, 4) | bits(4 + group, 6, 2) << 4;
    return times(times(half(0), scale), quant) - times(half(2), minimum);
  }
  static float times(float scale, int quant) { return scale * static_cast<float>(quant); }

  float f32(int /*i*/) const { return read<float>(0); }
  float q8_0(int i) const { return times(half(0), read<int8_t>(2 + i)); }
  float q4_0(int i) const { return times(half(0), nibble(2, i) - 8); }
  float q4_1(int i) const { return times(half(0), nibble(4, i)) + half(2); }
  float q5_0(int i) const { return times(half(0), five_bits(2, i) - 16); }
  float q5_1(int i) const { return times(half(0), five_bits(4, i)) + half(2); }
  float q2_k(int i) const {
    return times(times(half(80), bits(i / 16, 0, 4)), two_bits(16, i)) - times(half(82), bits(i / 16, 4, 4));
  }
  float q3_k(int i) const {
    const int group = i / 16;
    const int scale = bits(96 + group % 8, group / 8 * 4, 4) | bits(104 + group % 4, group / 4 * 2, 2) << 4;
    return times(times(half(108), scale - 32), (two_bits(32, i) | bits(i % 32, i / 32, 1) << 2) - 4);
  }
  float q4_k(int i) const { return k_value(i, k_nibble(16, i)); }
  float q5_k(int i) const { return k_value(i, k_nibble(48, i) | bits(16 + i % 32, i / 32, 1) << 4); }
  float q6_k(int i) const {
    const int low = bits(i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4);
    return times(times(half(208), read<int8_t>(192 + i / 16)), (low | two_bits(128, i) << 4) - 32);
  }
  float iq4_nl(int i) const { return times(half(0), kIq4Values[nibble(2, i)]); }
  float iq4_xs(int i) const {
    const int group = i / 32;
    const int scale = bits(4 + group / 2, group % 2 * 4, 4) | bits(2 + group / 4, group % 4 * 2, 2) << 4;
    return times(times(half(0), scale - 32), kIq4Values[nibble(8 + group * 16, i % 32)]);
  }
  float mxfp4(int i) const { return times(std::ldexp(1.0F, bytes[0] - 128), kMxfp4Values[nibble(1, i)]); }
};

template <WeightType kType, float (Block::*kValue)(int) const>
void decode_as(const std::byte* blocks, std::span<float> values) {
  constexpr TypeInfo kInfo = type_info(kType);
  for (size_t index = 0; index < values.size() / kInfo.block_values; ++index) {
    const Block block{reinterpret_cast<const uint8_t*>(blocks) + index * kInfo.block_bytes};
    for (int i = 0; i < kInfo.block_values; ++i) values[index * kInfo.block_values + i] = (block.*kValue)(i);
  }
}

}  // namespace

void decode(WeightType type, const std::byte* blocks, std::span<float> values) {
  using enum WeightType;
  switch (type) {
    case f32: return decode_as<f32, &Block::f32>(blocks, values);
    case f16: return quant::coders().from_f16(blocks, values.size(), values.data());
    case bf16: return quant::coders().from_bf16(blocks, values.size(), values.data());
    case q8_0: return decode_as<q8_0, &Block::q8_0>(blocks, values);
    case q4_0: return decode_as<q4_0, &Block::q4_0>(blocks, values);
    case q4_1: return decode_as<q4_1, &Block::q4_1>(blocks, values);
    case q5_0: return decode_as<q5_0, &Block::q5_0>(blocks, values);
    case q5_1: return decode_as<q5_1, &Block::q5_1>(blocks, values);
    case q2_k: return decode_as<q2_k, &Block::q2_k>(blocks, values);
    case q3_k: return decode_as<q3_k, &Block::q3_k>(blocks, values);
    case q4_k: return decode_as<q4_k, &Block::q4_k>(blocks, values);
    case q5_k: return decode_as<q5_k, &Block::q5_k>(blocks, values);
    case q6_k: return decode_as<q6_k, &Block::q6_k>(blocks, values);
    case iq4_nl: return decode_as<iq4_nl, &Block::iq4_nl>(blocks, values);
    case iq4_xs: return decode_as<iq4_xs, &Block::iq4_xs>(blocks, values);
    case mxfp4: return decode_as<mxfp4, &Block::mxfp4>(blocks, values);
  }
}

}  // namespace caravan
