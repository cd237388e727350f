#pragma once

#include <cstdint>
#include <string>

#include "runtime/options.h"

namespace caravan {

struct WorkerOptions {
  std::string host = "0.0.0.0";
  int port = 8484;
  bool is_discoverable = true;
  uint64_t max_disk = uint64_t{32} << 30;
};

// Lends this device to one root after another, for good. Of `load`, the device, the threads and the memory apply.
[[noreturn]] void run_worker(const WorkerOptions& options, const LoadOptions& load);
// The same for the one session of `load.mpi`.
void run_mpi_worker(const LoadOptions& load);

}  // namespace caravan
