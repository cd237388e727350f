#include "vulkan/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace caravan::vulkan {
namespace {

constexpr int kGroupValues = 32;
constexpr int kFloatGroupValues = 8;
constexpr int kBlockGroups = 8;
constexpr size_t kWideBytes = 16;

// A group's values as bytes, four to a word.
using Codes = std::array<uint32_t, 8>;

// One group of a block, in the form that all types share.
struct Unpacked {
  Codes codes{};
  uint32_t scales = 0;
  uint32_t block_scales = 0;
};

// One block's bytes in a file.
struct FileBlock {
  const uint8_t* bytes;

  uint32_t field(int offset, int size) const {
    uint32_t value = 0;
    std::memcpy(&value, bytes + offset, size);
    return value;
  }
  uint32_t bits(int offset, int first, int count) const { return bytes[offset] >> first & ((1U << count) - 1); }
  // `count` bits from bit `first` of each of 32 bytes, put `above` the bits that the codes have.
  void add_bits(Codes& codes, int offset, int first, int count, int above) const {
    const uint32_t mask = ((1U << count) - 1) * 0x01010101;
    for (int word = 0; word < 8; ++word) codes[word] |= (field(offset + 4 * word, 4) >> first & mask) << above;
  }
  void add_nibbles(Codes& codes, int offset) const {
    for (int word = 0; word < 8; ++word) codes[word] |= field(offset + word % 4 * 4, 4) >> (word / 4 * 4) & 0x0F0F0F0F;
  }
  void add_fifth_bits(Codes& codes, int offset) const {
    // The product moves bit i of a nibble to byte i.
    for (int word = 0; word < 8; ++word) {
      codes[word] |= ((field(offset, 4) >> (4 * word) & 15) * 0x00204081 & 0x01010101) << 4;
    }
  }
  uint32_t scale_and_minimum(int group) const {
    if (group < 4) return bits(4 + group, 0, 6) | bits(8 + group, 0, 6) << 8;
    return bits(8 + group, 0, 4) | bits(group, 6, 2) << 4 | bits(8 + group, 4, 4) << 8 | bits(4 + group, 6, 2) << 12;
  }
  uint32_t q3_scale(int half) const {
    return ((bits(96 + half % 8, half / 8 * 4, 4) | bits(104 + half % 4, half / 4 * 2, 2) << 4) - 32) & 255;
  }

  Unpacked group_of(WeightType type, int group) const {
    using enum WeightType;
    Unpacked out;
    Codes& codes = out.codes;
    const int pair_offset = group / 4 * 32;
    const int pair_bit = group % 4 * 2;
    switch (type) {
      case q8_0: add_bits(codes, 2, 0, 8, 0); return {codes, field(0, 2)};
      case q4_0:
      case iq4_nl: add_nibbles(codes, 2); return {codes, field(0, 2)};
      case q4_1: add_nibbles(codes, 4); return {codes, field(0, 4)};
      case mxfp4: add_nibbles(codes, 1); return {codes, field(0, 1)};
      case q5_0:
        add_nibbles(codes, 6);
        add_fifth_bits(codes, 2);
        return {codes, field(0, 2)};
      case q5_1:
        add_nibbles(codes, 8);
        add_fifth_bits(codes, 4);
        return {codes, field(0, 4)};
      case q2_k: add_bits(codes, 16 + pair_offset, pair_bit, 2, 0); return {codes, field(2 * group, 2), field(80, 4)};
      case q3_k:
        add_bits(codes, 32 + pair_offset, pair_bit, 2, 0);
        add_bits(codes, 0, group, 1, 2);
        return {codes, q3_scale(2 * group) | q3_scale(2 * group + 1) << 8, field(108, 2)};
      case q4_k:
      case q5_k:
        add_bits(codes, (type == q4_k ? 16 : 48) + group / 2 * 32, group % 2 * 4, 4, 0);
        if (type == q5_k) add_bits(codes, 16, group, 1, 4);
        return {codes, scale_and_minimum(group), field(0, 4)};
      case q6_k:
        add_bits(codes, group / 4 * 64 + group % 2 * 32, group / 2 % 2 * 4, 4, 0);
        add_bits(codes, 128 + pair_offset, pair_bit, 2, 4);
        return {codes, field(192 + 2 * group, 2), field(208, 2)};
      case iq4_xs:
        add_nibbles(codes, 8 + 16 * group);
        return {codes, (bits(4 + group / 2, group % 2 * 4, 4) | bits(2 + group / 4, pair_bit, 2) << 4) - 32,
                field(0, 2)};
      default: return out;
    }
  }
};

// Gathers `count` bits from bit `first` of each byte of the words into one word.
uint32_t narrowed(std::span<const uint32_t> words, uint32_t first, uint32_t count) {
  const uint32_t mask = ((1U << count) - 1) * 0x01010101;
  uint32_t packed = 0;
  for (size_t word = 0; word < words.size(); ++word) packed |= (words[word] >> first & mask) << (count * word);
  return packed;
}

}  // namespace

Packing::Packing(WeightType weight_type, int row_values) : type(weight_type), columns(row_values) {
  using enum WeightType;
  const auto set = [&](uint32_t wides, uint32_t narrows, uint32_t bytes) {
    wide = wides;
    narrow = narrows;
    scale_bytes = bytes;
  };
  switch (type) {
    case f32: set(2, 0, 0); break;
    case f16:
    case bf16: set(1, 0, 0); break;
    case q8_0: set(2, 0, 2); break;
    case q4_0:
    case iq4_nl:
    case q4_k: set(1, 0, 2); break;
    case q4_1: set(1, 0, 4); break;
    case q5_0:
    case q5_k: set(1, 1, 2); break;
    case q5_1: set(1, 1, 4); break;
    case q2_k: set(0, 2, 2); break;
    case q3_k: set(0, 3, 2); break;
    case q6_k: set(1, 2, 2); break;
    case iq4_xs:
    case mxfp4: set(1, 0, 1); break;
  }
  groups = is_quantized(type) ? columns / kGroupValues : (columns + kFloatGroupValues - 1) / kFloatGroupValues;
  const size_t blocks = type_info(type).block_values > kGroupValues ? groups / kBlockGroups : 0;
  panel_bytes = kPanelRows * (groups * (wide * kWideBytes + narrow * 4 + scale_bytes) + blocks * 4);
}

void Packing::pack_panel(const std::byte* rows, int count, std::byte* panel) const {
  const size_t stride = row_bytes(type, columns);
  std::memset(panel, 0, panel_bytes);
  if (!is_quantized(type)) {
    for (int row = 0; row < count; ++row) {
      for (size_t start = 0; start < stride; start += kWideBytes) {
        std::memcpy(panel + start * kPanelRows + row * kWideBytes, rows + row * stride + start,
                    std::min(kWideBytes, stride - start));
      }
    }
    return;
  }

  const TypeInfo& info = type_info(type);
  const uint32_t block_groups = info.block_values / kGroupValues;
  std::byte* const narrows = panel + size_t{groups} * wide * kWideBytes * kPanelRows;
  std::byte* const scales = narrows + size_t{groups} * narrow * 4 * kPanelRows;
  std::byte* const blocks = scales + size_t{groups} * scale_bytes * kPanelRows;
  for (uint32_t group = 0; group < groups; ++group) {
    const std::byte* block = rows + size_t{group / block_groups} * info.block_bytes;
    for (int row = 0; row < count; ++row, block += stride) {
      const auto put = [&](std::byte* plane, size_t index, const uint32_t* words, size_t bytes) {
        std::memcpy(plane + (index * kPanelRows + row) * bytes, words, bytes);
      };
      auto [codes, own, shared] =
          FileBlock{reinterpret_cast<const uint8_t*>(block)}.group_of(type, static_cast<int>(group % block_groups));
      for (uint32_t part = 0; part < narrow; ++part) {
        const bool is_top = narrow % 2 == 1 && part + 1 == narrow;
        const uint32_t word = is_top ? narrowed(codes, 4 * wide + part, 1)
                                     : narrowed(std::span(codes).subspan(size_t{4} * part, 4), 4 * wide, 2);
        put(narrows, group * narrow + part, &word, 4);
      }
      if (wide == 1) {
        for (int word = 0; word < 4; ++word)
          codes[word] = (codes[word] & 0x0F0F0F0F) | (codes[word + 4] & 0x0F0F0F0F) << 4;
      }
      for (uint32_t part = 0; part < wide; ++part)
        put(panel, group * wide + part, &codes[size_t{4} * part], kWideBytes);
      put(scales, group, &own, scale_bytes);
      if (block_groups > 1) put(blocks, group / kBlockGroups, &shared, 4);
    }
  }
}

}  // namespace caravan::vulkan
