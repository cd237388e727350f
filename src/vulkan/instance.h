#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::vulkan {

// clang-format off
#define CARAVAN_VULKAN_CALLS(CALL) \
  CALL(DestroyInstance) CALL(EnumeratePhysicalDevices) CALL(EnumerateDeviceExtensionProperties) \
  CALL(GetPhysicalDeviceProperties) CALL(GetPhysicalDeviceProperties2) CALL(GetPhysicalDeviceFeatures2) \
  CALL(GetPhysicalDeviceMemoryProperties2) CALL(GetPhysicalDeviceQueueFamilyProperties) CALL(CreateDevice) \
  CALL(DestroyDevice) CALL(GetDeviceQueue) CALL(AllocateMemory) CALL(FreeMemory) CALL(MapMemory) CALL(CreateBuffer) \
  CALL(DestroyBuffer) CALL(GetBufferMemoryRequirements) CALL(BindBufferMemory) CALL(CreateShaderModule) \
  CALL(DestroyShaderModule) CALL(CreateDescriptorSetLayout) CALL(DestroyDescriptorSetLayout) \
  CALL(CreatePipelineLayout) CALL(DestroyPipelineLayout) CALL(CreatePipelineCache) CALL(DestroyPipelineCache) \
  CALL(GetPipelineCacheData) CALL(CreateComputePipelines) CALL(DestroyPipeline) CALL(CreateCommandPool) \
  CALL(DestroyCommandPool) CALL(ResetCommandPool) CALL(AllocateCommandBuffers) CALL(BeginCommandBuffer) \
  CALL(EndCommandBuffer) CALL(CreateFence) CALL(DestroyFence) CALL(ResetFences) CALL(WaitForFences) \
  CALL(QueueSubmit) CALL(CmdBindPipeline) CALL(CmdPushDescriptorSetKHR) CALL(CmdPushConstants) CALL(CmdDispatch) \
  CALL(CmdCopyBuffer) CALL(CmdFillBuffer) CALL(CmdPipelineBarrier)
// clang-format on

// The Vulkan library, loaded at run time, and its calls without their prefix. Throws as find_gpus does.
class Instance {
 public:
  Instance();
  ~Instance();
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  // Never empty.
  std::vector<VkPhysicalDevice> devices() const;
  bool offers(VkPhysicalDevice device, std::string_view extension) const;
  // The first that computes, or -1.
  int queue_family(VkPhysicalDevice device) const;
  VkPhysicalDeviceMemoryProperties memory(VkPhysicalDevice device, void* extension = nullptr) const;
  // Leaves everything to the end of the process: a driver that hangs may never let go.
  void abandon() { instance_ = VK_NULL_HANDLE; }

#define CARAVAN_DECLARE(name) PFN_vk##name name = nullptr;
  CARAVAN_VULKAN_CALLS(CARAVAN_DECLARE)
#undef CARAVAN_DECLARE

 private:
  VkInstance instance_ = VK_NULL_HANDLE;
};

// "VK_ERROR_DEVICE_LOST"
std::string name_of(VkResult result);

}  // namespace caravan::vulkan
