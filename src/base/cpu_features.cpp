#include "base/cpu_features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace caravan {

CpuFeatures cpu_features() {
  CpuFeatures has;
#if defined(__x86_64__)
  // Older compilers' __builtin_cpu_supports knows neither F16C nor AVX-VNNI.
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  has.avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  has.avx_vnni = has.avx2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & (1U << 4)) != 0;
  has.avx512 = has.avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
               __builtin_cpu_supports("avx512vnni");
  has.separate_adders = __builtin_cpu_is("amd");
#elif defined(__aarch64__) && defined(__APPLE__)
  const auto supports = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  has.neon = true;
  has.dotprod = supports("hw.optional.arm.FEAT_DotProd");
  has.i8mm = has.dotprod && supports("hw.optional.arm.FEAT_I8MM");
#elif defined(__aarch64__)
  has.neon = true;
  has.dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  has.i8mm = has.dotprod && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
  return has;
}

}  // namespace caravan
