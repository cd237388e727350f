#pragma once

// The layer for the instruction set that this file is being compiled for. Each provides:
//
//   kUnsignedWeights     whether its byte product needs signed weights moved up by 128
//   kTileVectors, kTileTokens       the register tile of a quantized product
//   kDirectTokens        up to how many tokens the weights are multiplied as they are decoded
//   kFloatTileTokens     the same for float weights, by two vectors
//   kAttentionVectors    the same for attention, by kAttentionTileRows
//   fma, maximum, minimum, nearest
//   load_f16, store_f16, load_u16, load_u8, load_i8, store_i8: kLanes narrow values; splat_f16: one
//   look_up              each byte, from 0 to 15, in a table
//   as_factor            one float, in the form that is cheapest as the second operand of fma
//   add_products         adds the dot products of words [kFirst, kFirst + kCount) to a tile of sums
//
// The ARM layers define CARAVAN_NEON, and provide for the expanded weights of many tokens:
//
//   arrange              reorders a group's quants
//   add_arranged_products           add_products for such quants, signed and up to kMagnitude; all sums start alike
//   load_copy, load_copies          loads that the compiler may not replace with moves

#if defined(CARAVAN_ISA_avx512)
#include "cpu/simd/avx512.h"
#elif defined(CARAVAN_ISA_avx2) || defined(CARAVAN_ISA_avx_vnni)
#include "cpu/simd/avx2.h"
#elif defined(CARAVAN_ISA_dotprod) || defined(CARAVAN_ISA_i8mm)
#include "cpu/simd/neon_dotprod.h"
#elif defined(CARAVAN_ISA_neon)
#include "cpu/simd/neon_baseline.h"
#else
#include "cpu/simd/scalar.h"
#endif
