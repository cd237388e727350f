#pragma once

namespace caravan {

// What both the processor and the operating system support.
struct CpuFeatures {
  bool avx2 = false;  // with FMA and F16C
  bool avx_vnni = false;
  bool avx512 = false;           // F, BW, DQ, VL and VNNI
  bool separate_adders = false;  // vector additions do not compete with multiplications, as on AMD's cores
  bool neon = false;
  bool dotprod = false;
  bool i8mm = false;
};

CpuFeatures cpu_features();

// Tells the processor that this thread is spinning.
inline void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace caravan
