#pragma once

#include <cstdint>
#include <optional>

#include "base/file.h"

namespace caravan {

// What Linux lets this process use. A figure is empty where nothing limits it or it cannot be read.
struct LinuxLimits {
  std::optional<int> quota_cores;           // the tightest CPU quota of its cgroups, to the nearest whole core
  std::optional<uint64_t> free_bytes;       // the least of MemAvailable and the room under each cgroup's limit
  std::optional<uint64_t> mapped_bytes;     // the address space that it already uses
  std::optional<uint64_t> available_bytes;  // MemAvailable
  std::optional<uint64_t> limit_bytes;      // the lowest memory limit of its cgroups
};

// `root` holds proc/ and sys/.
LinuxLimits read_linux_limits(const Path& root);
std::optional<uint64_t> read_linux_resident_bytes(const Path& root);
std::optional<uint64_t> read_linux_peak_bytes(const Path& root);

}  // namespace caravan
