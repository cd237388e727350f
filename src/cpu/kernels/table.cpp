// Compiled once for each instruction set, with CARAVAN_KERNELS as the name of its table.

#include "cpu/kernels/attention.h"
#include "cpu/kernels/delta_rule.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/float_product.h"
#include "cpu/kernels/quantized_product.h"
#ifdef CARAVAN_ISA_avx512
#include "cpu/kernels/paired_arithmetic.h"
#endif

namespace caravan::cpu {
namespace {

MatrixKernel matrix(WeightType type) {
  using enum WeightType;
  switch (type) {
    case f32: return float_kernel<f32>();
    case f16: return float_kernel<f16>();
    case bf16: return float_kernel<bf16>();
    case q8_0: return quantized_kernel<q8_0>();
    case q4_0: return quantized_kernel<q4_0>();
    case q4_1: return quantized_kernel<q4_1>();
    case q5_0: return quantized_kernel<q5_0>();
    case q5_1: return quantized_kernel<q5_1>();
    case q2_k: return quantized_kernel<q2_k>();
    case q3_k: return quantized_kernel<q3_k>();
    case q4_k: return quantized_kernel<q4_k>();
    case q5_k: return quantized_kernel<q5_k>();
    case q6_k: return quantized_kernel<q6_k>();
    case iq4_nl: return quantized_kernel<iq4_nl>();
    case iq4_xs: return quantized_kernel<iq4_xs>();
    case mxfp4: return quantized_kernel<mxfp4>();
  }
  __builtin_unreachable();
}

CacheKernel cache(KvType type) {
  return type == KvType::f16 ? cache_kernel<KvType::f16>() : cache_kernel<KvType::q8_0>();
}

#ifdef CARAVAN_ISA_avx512
MatrixKernel paired_matrix(WeightType type) {
  using enum WeightType;
  switch (type) {
    case q4_0: return quantized_kernel<q4_0, PairedArithmetic>();
    case q4_1: return quantized_kernel<q4_1, PairedArithmetic>();
    case q4_k: return quantized_kernel<q4_k, PairedArithmetic>();
    default: return matrix(type);
  }
}
#endif

constexpr Kernels table(MatrixKernel (*matrices)(WeightType)) {
  return {matrices, cache, merge, distribute, normalize, centre, gate, recur, rotate, add, add_scaled, scale, soft_cap};
}

}  // namespace

extern const Kernels CARAVAN_KERNELS = table(matrix);
#ifdef CARAVAN_ISA_avx512
extern const Kernels avx512_paired_kernels = table(paired_matrix);
#endif

}  // namespace caravan::cpu
