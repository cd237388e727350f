#pragma once

// Each lane of a vector works on a block of its own, and lanes never meet. The encoders therefore read as plain
// code for one block, and give the same bits at any vector width. CARAVAN_LANES, 4 or 8, comes from the build.
//
// Everything under kernels/ has internal linkage and keeps clear of the standard library's templates: the linker
// would otherwise keep one instruction set's copy of a shared function for everyone.

#include <cstddef>
#include <cstdint>

namespace caravan::quant {
namespace {

inline constexpr int kLanes = CARAVAN_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

inline Floats every(float value) { return value - Floats{}; }
inline Words bits_of(Floats values) { return __builtin_bit_cast(Words, values); }
inline Floats from_bits(Words bits) { return __builtin_bit_cast(Floats, bits); }
inline Floats magnitude(Floats values) { return from_bits(bits_of(values) & 0x7FFFFFFF); }
// GCC makes a comparison and a blend of the plain form when one side is a constant.
#if defined(__AVX2__)
inline Floats least(Floats left, Floats right) { return __builtin_ia32_minps256(left, right); }
inline Floats most(Floats left, Floats right) { return __builtin_ia32_maxps256(left, right); }
#elif defined(__x86_64__)
inline Floats least(Floats left, Floats right) { return __builtin_ia32_minps(left, right); }
inline Floats most(Floats left, Floats right) { return __builtin_ia32_maxps(left, right); }
#else
inline Floats least(Floats left, Floats right) { return left < right ? left : right; }
inline Floats most(Floats left, Floats right) { return left > right ? left : right; }
#endif
inline Floats clamped(Floats values, float low, float high) { return least(most(values, every(low)), every(high)); }

// Floats near 1.5 * 2^23 are spaced by one, so the sum rounds.
inline Floats nearest(Floats values) { return values + 0x1.8p23F - 0x1.8p23F; }
inline Words to_words(Floats whole) { return __builtin_bit_cast(Words, __builtin_convertvector(whole, Ints)); }

// Zero in place of a quotient that would not be finite, or nearly not.
inline Floats ratio(Floats top, Floats bottom) {
  const Ints is_usable = magnitude(bottom) > 1e-30F;
  return is_usable ? top / (is_usable ? bottom : every(1)) : Floats{};
}
inline Floats inverse_of(Floats values) { return ratio(every(1), values); }

// The next three do to each lane what quant/half.h does to one value.
inline Floats widen_f16(Words halves) {
  const Words shifted = (halves & 0x7FFF) << 13;
  const Ints exponent = __builtin_bit_cast(Ints, halves & 0x7C00);
  const Words normal = exponent == 0x7C00 ? shifted | 0x7F800000 : shifted + 0x38000000;
  const Words subnormal = bits_of(from_bits(shifted + 0x38800000) - 0x1p-14F);
  return from_bits((exponent == 0 ? subnormal : normal) | (halves & 0x8000) << 16);
}

inline Words narrow_f16(Floats values) {
  const Words bits = bits_of(values) & 0x7FFFFFFF;
  const Ints size = __builtin_bit_cast(Ints, bits);
  Words halves = (bits - 0x38000000 + 0xFFF + (bits >> 13 & 1)) >> 13;
  halves = size < 0x38800000 ? bits_of(from_bits(bits) + 0.5F) & 0x7FF : halves;
  halves = size >= 0x477FF000 ? Words{} + 0x7C00 : halves;
  halves = size > 0x7F800000 ? Words{} + 0x7E00 : halves;
  return halves | (bits_of(values) >> 16 & 0x8000);
}

inline Words narrow_bf16(Floats values) {
  const Words bits = bits_of(values);
  const Ints is_nan = __builtin_bit_cast(Ints, bits & 0x7FFFFFFF) > 0x7F800000;
  return is_nan ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// The nearest finite value that half precision holds.
inline Floats as_stored(Floats values) { return widen_f16(narrow_f16(clamped(values, -65504, 65504))); }

// Lane `l` of x[i] becomes value `i` of block `l`.
template <int kValues>
void transpose(const float* blocks, Floats* x) {
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  for (int first = 0; first < kValues; first += 4) {
    const auto four = [&](int lane) { return *reinterpret_cast<const Four*>(blocks + lane * kValues + first); };
#if CARAVAN_LANES == 8
    const auto row = [&](int lane) {
      return __builtin_shufflevector(four(lane), four(lane + 4), 0, 1, 2, 3, 4, 5, 6, 7);
    };
    const auto low = [](Floats a, Floats b) { return __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13); };
    const auto high = [](Floats a, Floats b) { return __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15); };
#else
    const auto row = [&](int lane) -> Floats { return four(lane); };
    const auto low = [](Floats a, Floats b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
    const auto high = [](Floats a, Floats b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
#endif
    const Floats rows[] = {row(0), row(1), row(2), row(3)};
    x[first] = low(low(rows[0], rows[2]), low(rows[1], rows[3]));
    x[first + 1] = high(low(rows[0], rows[2]), low(rows[1], rows[3]));
    x[first + 2] = low(high(rows[0], rows[2]), high(rows[1], rows[3]));
    x[first + 3] = high(high(rows[0], rows[2]), high(rows[1], rows[3]));
  }
}

// Writes the fields of each lane's block, in order.
template <int kBlockBytes>
class BlockWriter {
 public:
  explicit BlockWriter(std::byte* blocks) : next_(blocks) {}

  void half(Floats values) { put<uint16_t>(narrow_f16(values)); }
  void word(Words values) { put<uint32_t>(values); }
  // Byte `i` is the low byte of byte_at(i).
  template <int kCount, class Source>
  void bytes(const Source& byte_at) {
    for (int i = 0; i < kCount; i += 4) {
      word((byte_at(i) & 255) | (byte_at(i + 1) & 255) << 8 | (byte_at(i + 2) & 255) << 16 | byte_at(i + 3) << 24);
    }
  }

 private:
  template <class Field>
  void put(Words values) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto field = static_cast<Field>(values[lane]);
      __builtin_memcpy(next_ + static_cast<ptrdiff_t>(lane) * kBlockBytes, &field, sizeof field);
    }
    next_ += sizeof(Field);
  }

  std::byte* next_;
};

}  // namespace
}  // namespace caravan::quant
