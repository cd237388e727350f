#pragma once

#include <string_view>
#include <vector>

#include "cpu/kernels.h"

namespace caravan::cpu {

struct Isa {
  std::string_view name;
  const Kernels* kernels = nullptr;
};

// The instruction sets that this processor runs, fastest first. The last is always "scalar".
// A name that is tuned in two ways comes twice, with the better tuning for this processor first.
std::vector<Isa> usable_isas();
// The fastest, or the one that CARAVAN_ISA names. Throws if this processor cannot run that one.
Isa choose_isa();

}  // namespace caravan::cpu
