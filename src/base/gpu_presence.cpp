#include "base/gpu_presence.h"

#include <unistd.h>

#include <cerrno>
#include <vector>

namespace caravan {

GpuPresence probe_gpu_presence([[maybe_unused]] const Path& root) {
#ifdef __linux__
  // NVIDIA's, WSL's and the phone and board makers' drivers may do without a render node.
  std::vector<Path> nodes;
  for (const char* name : {"nvidiactl", "dxg", "kgsl-3d0", "mali0", "nvhost-gpu", "nvgpu", "galcore"}) {
    if (is_present(root / "dev" / name)) nodes.push_back(root / "dev" / name);
  }
  std::error_code error;
  for (std::filesystem::directory_iterator entry(root / "dev/dri", error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with("renderD")) nodes.push_back(entry->path());
  }
  // NVIDIA's driver makes its nodes at their first use.
  GpuPresence presence{.is_possible = !nodes.empty() || is_present(root / "proc/driver/nvidia")};
  for (const Path& node : nodes) {
    if (::access(node.c_str(), R_OK | W_OK) != 0 && errno == EACCES) presence.forbidden = node;
  }
  return presence;
#else
  return {};
#endif
}

}  // namespace caravan
