#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"

namespace caravan::vulkan {

enum class GpuKind { discrete, integrated, software, other };

// What a back end may ask of a device. Lowering one is safe, and shows how a poorer device would be driven.
struct GpuLimits {
  uint64_t binding_bytes = 0;  // what one shader sees of a buffer
  uint64_t buffer_bytes = 0;
  uint32_t groups = 0;  // along each axis of a dispatch
  bool integer_dot = false;
};

struct Gpu {
  int index = 0;  // the N of vulkan:N
  std::string name;
  std::string driver;    // with its version
  std::string identity;  // changes with the device, the driver or our shaders; fit for a file's name
  GpuKind kind = GpuKind::other;
  std::string unfit;  // why it cannot be used, as a clause; empty if it can

  bool shares_memory = false;  // what it holds comes out of the machine's own memory
  uint64_t memory_bytes = 0;
  uint64_t free_bytes = 0;  // the driver's estimate, or all of it if the driver gives none
  int subgroup_size = 0;
  GpuLimits limits;
};

// It may pass, and says nothing against the driver.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// Never empty. Throws an Error whose message is a clause: "no Vulkan library is installed (...)".
std::vector<Gpu> find_gpus();

}  // namespace caravan::vulkan
