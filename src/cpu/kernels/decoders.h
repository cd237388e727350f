#pragma once

// A decoder for each quantized type. `decode` reads one packed block for kLanes rows and calls
// emit(index, WeightGroup) for each of its groups in turn.

#include "cpu/simd/simd.h"
#include "quant/codebooks.h"

namespace caravan::cpu {
namespace {

// The fields of a packed block for rows [row, row + kLanes), by their offsets in the file's block.
struct Fields {
  const std::byte* block;
  int row;

  CARAVAN_INLINE const std::byte* at(int offset, int width) const { return block + offset * kPanelRows + row * width; }
  CARAVAN_INLINE Words word(int offset) const { return load<Words>(at(offset, 4)); }
  CARAVAN_INLINE Floats half(int offset) const { return load_f16(at(offset, 2)); }
};

// `count` bits of each byte, moved from bit `from` to bit `to`.
CARAVAN_INLINE Words byte_bits(Words words, int from, int count, int to = 0) {
#ifdef CARAVAN_NEON
  // A shift of single bytes often leaves nothing to mask.
  const Bytes moved = from >= to ? as<Bytes>(words) >> (from - to) : as<Bytes>(words) << (to - from);
  if (from + count == 8 && to == 0) return as<Words>(moved);
  return as<Words>(moved & static_cast<uint8_t>(((1U << count) - 1) << to));
#else
  return (from >= to ? words >> (from - to) : words << (to - from)) & (((1U << count) - 1) << to) * 0x01010101U;
#endif
}

CARAVAN_INLINE Floats byte_value(Words words, int byte) { return to_floats(words >> 8 * byte & 0xFF); }

// Of 16 bytes, the low nibbles hold values 0 to 15 and the high ones the rest.
CARAVAN_INLINE Words nibbles(Fields fields, int offset, int word) {
  return byte_bits(fields.word(offset + word % 4 * 4), word / 4 * 4, 4);
}

inline constexpr int kSignedOffset = kUnsignedWeights ? 128 : 0;
inline constexpr Scheme kSignedScheme = {1, kSignedOffset, kSignedBytes, false};

struct Codebook {
  uint8_t values[16];
};

consteval Codebook moved_up(const int8_t (&values)[16], int offset) {
  Codebook book{};
  for (int code = 0; code < 16; ++code) book.values[code] = values[code] + offset;
  return book;
}

template <Scheme kScheme, class Quants, class... Factors>
CARAVAN_INLINE WeightGroup<kScheme> make_group(Quants quants, Factors... factors) {
  WeightGroup<kScheme> group = {{}, {factors...}};
  CARAVAN_UNROLL for (int word = 0; word < kGroupWords; ++word) group.quants[word] = quants(word);
  return group;
}

template <WeightType kType>
struct Decoder;

template <>
struct Decoder<WeightType::q8_0> {
  static constexpr Scheme kScheme = kSignedScheme;
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    const auto quants = [&](int word)
                            CARAVAN_LAMBDA { return fields.word(2 + 4 * word) ^ kSignedOffset * 0x01010101U; };
    emit(0, make_group<kScheme>(quants, fields.half(0)));
  }
};

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps a minimum, perhaps fifth bits, and nibbles.
template <int kBits, bool kMinimum>
struct PlainDecoder {
  static constexpr Scheme kScheme = {1, kMinimum ? 0 : 1 << (kBits - 1), (1 << kBits) - 1, kMinimum};
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    constexpr int kHeader = kMinimum ? 4 : 2;
    const auto quants = [&](int word) CARAVAN_LAMBDA {
      if constexpr (kBits == 4) return nibbles(fields, kHeader, word);
      return nibbles(fields, kHeader + 4, word) | byte_bits(fields.word(kHeader), word, 1, 4);
    };
    if constexpr (kMinimum) {
      emit(0, make_group<kScheme>(quants, fields.half(0), fields.half(2)));
    } else {
      emit(0, make_group<kScheme>(quants, fields.half(0)));
    }
  }
};
template <>
struct Decoder<WeightType::q4_0> : PlainDecoder<4, false> {};
template <>
struct Decoder<WeightType::q4_1> : PlainDecoder<4, true> {};
template <>
struct Decoder<WeightType::q5_0> : PlainDecoder<5, false> {};
template <>
struct Decoder<WeightType::q5_1> : PlainDecoder<5, true> {};

template <>
struct Decoder<WeightType::q2_k> {
  static constexpr Scheme kScheme = {2, 0, 3, true};
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    const Floats scale = fields.half(80);
    const Floats minimum = -fields.half(82);
    for (int group = 0; group < 8; ++group) {
      const Words pairs = fields.word(group / 2 * 4) >> group % 2 * 16;
      const auto nibble = [&](int index) CARAVAN_LAMBDA { return to_floats(pairs >> 4 * index & 15); };
      const auto quants = [&](int word) CARAVAN_LAMBDA {
        return byte_bits(fields.word(16 + group / 4 * 32 + 4 * word), group % 4 * 2, 2);
      };
      emit(group,
           make_group<kScheme>(quants, scale * nibble(0), scale * nibble(2), minimum * nibble(1), minimum * nibble(3)));
    }
  }
};

template <>
struct Decoder<WeightType::q3_k> {
  static constexpr Scheme kScheme = {2, 4, 7, false};
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    const Floats scale = fields.half(108);
    for (int group = 0; group < 8; ++group) {
      const Words scales = byte_bits(fields.word(96 + group / 2 % 2 * 4), group / 4 * 4, 4) |
                           byte_bits(fields.word(104), group / 2 * 2, 2) << 4;
      const auto part = [&](int index)
                            CARAVAN_LAMBDA { return scale * (byte_value(scales, group % 2 * 2 + index) - 32); };
      const auto quants = [&](int word) CARAVAN_LAMBDA {
        return byte_bits(fields.word(32 + group / 4 * 32 + 4 * word), group % 4 * 2, 2) |
               byte_bits(fields.word(4 * word), group, 1) << 2;
      };
      emit(group, make_group<kScheme>(quants, part(0), part(1)));
    }
  }
};

// Q4_K and Q5_K: eight 6-bit scales and minimums in three words, perhaps fifth bits, and nibbles.
template <int kBits>
struct KDecoder {
  static constexpr Scheme kScheme = {1, 0, (1 << kBits) - 1, true};
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    constexpr int kNibbles = kBits == 4 ? 16 : 48;
    const Floats scale = fields.half(0);
    const Floats minimum = -fields.half(2);
    Words scales = byte_bits(fields.word(4), 0, 6);
    Words minimums = byte_bits(fields.word(8), 0, 6);
    for (int pair = 0; pair < 4; ++pair) {
      if (pair == 2) {
        scales = byte_bits(fields.word(12), 0, 4) | byte_bits(fields.word(4), 6, 2, 4);
        minimums = byte_bits(fields.word(12), 4, 4) | byte_bits(fields.word(8), 6, 2, 4);
      }
      CARAVAN_UNROLL for (int side = 0; side < 2; ++side) {
        const auto quants = [&](int word) CARAVAN_LAMBDA {
          const Words low = byte_bits(fields.word(kNibbles + 32 * pair + 4 * word), 4 * side, 4);
          if constexpr (kBits == 4) return low;
          return low | byte_bits(fields.word(16 + 4 * word) >> 2 * pair, side, 1, 4);
        };
        emit(2 * pair + side,
             make_group<kScheme>(quants, scale * byte_value(scales, side), minimum * byte_value(minimums, side)));
      }
      scales >>= 16;
      minimums >>= 16;
    }
  }
};
template <>
struct Decoder<WeightType::q4_k> : KDecoder<4> {};
template <>
struct Decoder<WeightType::q5_k> : KDecoder<5> {};

template <>
struct Decoder<WeightType::q6_k> {
  static constexpr Scheme kScheme = {2, 32, 63, false};
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    const Floats scale = fields.half(208);
    for (int half = 0; half < 2; ++half) {
      CARAVAN_UNROLL for (int group = 0; group < 4; ++group) {
        const Words scales = fields.word(192 + 8 * half + group / 2 * 4);
        const auto part = [&](int index) CARAVAN_LAMBDA {
          return scale * to_floats(as<Ints>(scales << (24 - 8 * (group % 2 * 2 + index))) >> 24);
        };
        const auto quants = [&](int word) CARAVAN_LAMBDA {
          return byte_bits(fields.word(64 * half + group % 2 * 32 + 4 * word), group / 2 * 4, 4) |
                 byte_bits(fields.word(128 + 32 * half + 4 * word), 2 * group, 2, 4);
        };
        emit(4 * half + group, make_group<kScheme>(quants, part(0), part(1)));
      }
    }
  }
};

inline constexpr Codebook kIq4Book = moved_up(kIq4Values, kSignedOffset);

template <>
struct Decoder<WeightType::iq4_nl> {
  static constexpr Scheme kScheme = kSignedScheme;
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    const auto quants = [&](int word) CARAVAN_LAMBDA { return look_up(kIq4Book.values, nibbles(fields, 2, word)); };
    emit(0, make_group<kScheme>(quants, fields.half(0)));
  }
};

template <>
struct Decoder<WeightType::iq4_xs> {
  static constexpr Scheme kScheme = kSignedScheme;
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    const Floats scale = fields.half(0);
    Words high = load_u16(fields.at(2, 2)) << 4;
    Words low = fields.word(4);
    for (int group = 0; group < 8; ++group, high >>= 2, low >>= 4) {
      const auto quants = [&](int word) CARAVAN_LAMBDA {
        return look_up(kIq4Book.values, nibbles(fields, 8 + 16 * group, word));
      };
      emit(group, make_group<kScheme>(quants, scale * (to_floats((low & 15) | (high & 48)) - 32)));
    }
  }
};

template <>
struct Decoder<WeightType::mxfp4> {
  static constexpr Scheme kScheme = {1, 12, 24, false};
  static constexpr Codebook kBook = moved_up(kMxfp4Values, kScheme.offset);
  CARAVAN_INLINE static void decode(Fields fields, auto emit) {
    // The scale is 2^(exponent - 128), which is subnormal for exponents 0 and 1.
    const Words exponent = load_u8(fields.at(0, 1));
    const Words scale = as<Ints>(exponent) < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23;
    const auto quants = [&](int word) CARAVAN_LAMBDA { return look_up(kBook.values, nibbles(fields, 1, word)); };
    emit(0, make_group<kScheme>(quants, as<Floats>(scale)));
  }
};

}  // namespace
}  // namespace caravan::cpu
