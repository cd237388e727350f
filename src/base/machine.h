#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"

namespace caravan {

struct CoreCounts {
  int logical = 1;
  int physical = 1;
  int allowed = 1;           // physical cores within the process's affinity
  std::optional<int> quota;  // of its cgroups
};

struct MemoryFigures {
  uint64_t installed = 0;
  uint64_t available = 0;                      // free or reclaimable, on the whole machine
  std::optional<uint64_t> cgroup_limit;        // only if it is less than is installed
  uint64_t free = 0;                           // what is available within that limit
  std::optional<uint64_t> address_space_left;  // under `ulimit -v`
  uint64_t headroom = 0;
};

struct Machine {
  std::string cpu_name;
  int usable_cores = 1;        // the least of physical cores, affinity and the cgroup's quota
  uint64_t memory_budget = 0;  // free and reclaimable memory, within the cgroup's limit, less headroom
  CoreCounts cores;
  MemoryFigures memory;
  bool translated = false;  // an x86 program that Rosetta runs on an ARM Mac
};

// `root` holds Linux's proc/ and sys/.
Machine probe_machine(const Path& root = "/");
// MemoryFigures::free, as it is now.
uint64_t free_memory_bytes();
// All of the last level's caches together, or 0 if that is unknown.
uint64_t last_level_cache_bytes();

uint64_t resident_bytes();
uint64_t peak_resident_bytes();
// Gives the system back what the allocator holds but no longer uses.
void release_freed_memory();

}  // namespace caravan
