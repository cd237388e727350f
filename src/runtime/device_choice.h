#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cpu/isa.h"
#include "vulkan/gpu.h"

namespace caravan {

// --device, parsed.
struct DeviceWish {
  enum class Kind { automatic, cpu, vulkan };

  // Throws if it is none of auto, cpu, vulkan and vulkan:N.
  static DeviceWish parse(const std::string& text);

  Kind kind = Kind::automatic;
  std::optional<int> index;
};

struct Pace {
  double bytes_per_second = 0;     // of weights, in decoding
  double products_per_second = 0;  // multiply-adds, in reading a prompt
};

struct GpuVerdict {
  vulkan::Gpu gpu;
  std::string verdict;  // a clause: why it is or is not used
};

struct DeviceChoice {
  std::optional<vulkan::Gpu> gpu;  // empty for the CPU
  std::string reason;              // a clause for the device line; empty if the user named the device
  std::vector<GpuVerdict> seen;    // for `doctor`
  std::optional<Pace> cpu_pace;    // if a GPU was compared with it
};

struct ChoiceOptions {
  std::optional<uint64_t> max_memory;  // the timing stays within it
  bool surveys = false;                // Vulkan is asked even where the system shows no GPU
};

// A GPU is checked against the CPU and timed once for each identity, and the result is kept under Caravan's home.
// Throws, with the cause, if a GPU was asked for and cannot be used. `cpu` never touches Vulkan.
DeviceChoice choose_device(const DeviceWish& wish, const cpu::Isa& isa, int threads, const ChoiceOptions& options = {});

// "vulkan:0 (Radeon 780M)"
std::string gpu_text(const vulkan::Gpu& gpu);

}  // namespace caravan
