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
//   arrange              reorders a group's quants as add_products wants them
//   add_products         adds the dot products of words [kFirst, kFirst + kCount) to a tile of sums

#if defined(CARAVAN_ISA_avx512)
#include "cpu/simd/avx512.h"
#elif defined(CARAVAN_ISA_avx2) || defined(CARAVAN_ISA_avx_vnni)
#include "cpu/simd/avx2.h"
#else
#include "cpu/simd/scalar.h"
#endif
