#pragma once

#include <cstdint>
#include <string>

namespace caravan {

struct Machine {
  std::string cpu_name;
  int usable_cores = 1;        // the least of physical cores, affinity and the cgroup's quota
  uint64_t memory_budget = 0;  // free and reclaimable memory, within the cgroup's limit, less headroom
};

Machine probe_machine();
uint64_t peak_resident_bytes();

}  // namespace caravan
