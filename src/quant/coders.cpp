#include "quant/coders.h"

#include <cstdlib>
#include <string_view>

#include "base/cpu_features.h"

namespace caravan::quant {

#if defined(__x86_64__)
extern const Coders avx2_kernels;

const Coders& coders() {
  static const bool use_avx2 = [] {
    const char* wanted = std::getenv("CARAVAN_ISA");
    return cpu_features().avx2 && (wanted == nullptr || std::string_view(wanted) != "scalar");
  }();
  return use_avx2 ? avx2_kernels : baseline_kernels;
}
#else
const Coders& coders() { return baseline_kernels; }
#endif

}  // namespace caravan::quant
