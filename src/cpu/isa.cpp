#include "cpu/isa.h"

#include <cstdlib>
#include <string>

#include "base/cpu_features.h"
#include "base/error.h"

namespace caravan::cpu {

extern const Kernels scalar_kernels, avx2_kernels, avx_vnni_kernels, avx512_kernels, avx512_paired_kernels;
extern const Kernels neon_kernels, dotprod_kernels, i8mm_kernels;

std::vector<Isa> usable_isas() {
  [[maybe_unused]] const CpuFeatures has = cpu_features();
  std::vector<Isa> usable;
#if defined(__x86_64__)
  if (has.avx512) {
    usable = {{"avx512", &avx512_kernels}, {"avx512", &avx512_paired_kernels}};
    if (has.separate_adders) std::swap(usable[0], usable[1]);
  }
  if (has.avx_vnni) usable.push_back({"avx_vnni", &avx_vnni_kernels});
  if (has.avx2) usable.push_back({"avx2", &avx2_kernels});
#elif defined(__aarch64__)
  if (has.i8mm) usable.push_back({"i8mm", &i8mm_kernels});
  if (has.dotprod) usable.push_back({"dotprod", &dotprod_kernels});
  if (has.neon) usable.push_back({"neon", &neon_kernels});
#endif
  usable.push_back({"scalar", &scalar_kernels});
  return usable;
}

Isa choose_isa() {
  const std::vector<Isa> usable = usable_isas();
  const char* wanted = std::getenv("CARAVAN_ISA");
  if (wanted == nullptr || *wanted == '\0') return usable.front();
  std::string names;
  for (const Isa& isa : usable) {
    if (isa.name == wanted) return isa;
    if (!names.ends_with(isa.name)) names.append(names.empty() ? "" : ", ").append(isa.name);
  }
  fail("CARAVAN_ISA asks for \"{}\", which this processor cannot run. Unset it, or choose from: {}.", wanted, names);
}

}  // namespace caravan::cpu
