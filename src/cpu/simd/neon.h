#pragma once

// What the three ARM layers share. They differ only in how they multiply bytes.

#include <arm_neon.h>

#include "cpu/simd/vectors.h"

#define CARAVAN_NEON

namespace caravan::cpu {
namespace {

inline constexpr bool kUnsignedWeights = false;
inline constexpr int kFloatTileTokens = 12;
inline constexpr int kAttentionVectors = 4;

CARAVAN_INLINE Floats fma(Floats left, Floats right, Floats addend) { return vfmaq_f32(addend, left, right); }
// The instructions fmax and fmin would pass on a NaN from either side, and the cache relies on losing one on the left.
CARAVAN_INLINE Floats maximum(Floats left, Floats right) { return left > right ? left : right; }
CARAVAN_INLINE Floats minimum(Floats left, Floats right) { return left < right ? left : right; }
CARAVAN_INLINE Ints nearest(Floats values) { return vcvtnq_s32_f32(values); }

// Has `value` made by this point. The compilers would otherwise put off a tile's sums and spill their operands.
template <class Vector>
CARAVAN_INLINE Vector in_order(Vector value) {
  asm volatile("" : : "w"(value));
  return value;
}

// A broadcast takes a turn in a vector pipe, even from memory, so the factor stays in its lane.
CARAVAN_INLINE float as_factor(float value) { return value; }
CARAVAN_INLINE Floats fma(Floats left, float right, Floats addend) {
  asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(addend) : "w"(left), "w"(right));
  return addend;
}

// Into the low lane, by the one such load that needs no vector pipe.
CARAVAN_INLINE uint8x8_t load_four_bytes(const void* address) {
  using Unaligned = float __attribute__((may_alias, aligned(1)));
  uint8x8_t bytes;
  asm("ldr %s0, %1" : "=w"(bytes) : "m"(*static_cast<const Unaligned*>(address)));
  return bytes;
}

CARAVAN_INLINE Floats load_f16(const void* address) { return vcvt_f32_f16(load<float16x4_t>(address)); }
CARAVAN_INLINE Floats splat_f16(const void* address) { return splat(static_cast<float>(load<float16_t>(address))); }
CARAVAN_INLINE Words load_u16(const void* address) { return vmovl_u16(load<uint16x4_t>(address)); }
CARAVAN_INLINE Words load_u8(const void* address) {
  return vmovl_u16(vget_low_u16(vmovl_u8(load_four_bytes(address))));
}
CARAVAN_INLINE Ints load_i8(const void* address) {
  return vmovl_s16(vget_low_s16(vmovl_s8(as<int8x8_t>(load_four_bytes(address)))));
}
CARAVAN_INLINE void store_f16(void* address, Floats values) { store(address, vcvt_f16_f32(values)); }
CARAVAN_INLINE void store_i8(void* address, Ints values) {
  const int16x4_t shorts = vmovn_s32(values);
  store(address, as<int32x2_t>(vmovn_s16(vcombine_s16(shorts, shorts)))[0]);
}

CARAVAN_INLINE Words look_up(const uint8_t (&table)[16], Words indices) {
  return as<Words>(vqtbl1q_u8(load<uint8x16_t>(table), as<uint8x16_t>(indices)));
}

// A copy to be added to in place. A load leaves the vector pipes free, and a move between registers does not.
template <class Vector>
CARAVAN_INLINE Vector load_copy(const Vector& source) {
  return *static_cast<const volatile Vector*>(&source);
}

// The same, two to an instruction, from equal twins.
template <int kCount>
CARAVAN_INLINE void load_copies(Ints (&copies)[kCount], const Ints (&twins)[2]) {
  CARAVAN_UNROLL for (int index = 0; index + 1 < kCount; index += 2) {
    Ints first;
    Ints second;
    asm volatile("ldp %q0, %q1, [%2]" : "=w"(first), "=w"(second) : "r"(twins), "m"(twins));
    copies[index] = first;
    copies[index + 1] = second;
  }
  if constexpr (kCount % 2 == 1) copies[kCount - 1] = load_copy(twins[0]);
}

}  // namespace
}  // namespace caravan::cpu
