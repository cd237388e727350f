#pragma once

#include <optional>

#include "base/file.h"

namespace caravan {

// What the system shows of GPUs, with no driver loaded.
struct GpuPresence {
  bool is_possible = true;        // false only where a GPU would have a device node, and none has
  std::optional<Path> forbidden;  // a node that this user may not open
};

// `root` holds Linux's dev/.
GpuPresence probe_gpu_presence(const Path& root = "/");

}  // namespace caravan
