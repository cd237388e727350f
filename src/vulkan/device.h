#pragma once

#include <string>

#include "vulkan/gpu.h"
#include "vulkan/instance.h"

namespace caravan::vulkan {

// An open GPU with its one queue. Turns what goes wrong with it into errors.
class Device {
 public:
  explicit Device(Gpu chosen);
  ~Device();

  // `action` completes "could not ...".
  void check(VkResult result, std::string_view action);
  // Throws if the device was lost or hung.
  void check_alive() const;
  bool is_alive() const { return death_.empty(); }
  // A hung device may still use its objects, so they must be left alone.
  bool may_destroy() const { return !hung_; }
  // `what` completes "the GPU ...".
  [[noreturn]] void refuse(std::string_view what) const;
  void wait_for(VkFence fence);

  const Gpu gpu;
  Instance vk;
  VkDevice handle = VK_NULL_HANDLE;
  VkQueue queue = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  VkPhysicalDeviceMemoryProperties memory{};

 private:
  std::string death_;
  bool hung_ = false;
};

// Destroys one of a device's objects.
template <class Handle, auto kDestroy>
class Owned {
 public:
  explicit Owned(Device& device) : device_(device) {}
  ~Owned() {
    if (handle != VK_NULL_HANDLE && device_.may_destroy()) (device_.vk.*kDestroy)(device_.handle, handle, nullptr);
  }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  Handle handle = VK_NULL_HANDLE;

 private:
  Device& device_;
};

}  // namespace caravan::vulkan
