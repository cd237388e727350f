#include "vulkan/survey.h"

#include <fmt/core.h>

#include <algorithm>

#include "vulkan/checksum.h"
#include "vulkan/pipelines.h"
#include "vulkan/shaders.h"

namespace caravan::vulkan {
namespace {

constexpr uint32_t kWorkgroupThreads = 256;
constexpr uint32_t kSharedBytes = 32 << 10;
// Shaders count in 32 bits, and some drivers in 31.
constexpr uint64_t kMostBindingBytes = (uint64_t{1} << 31) - 256;
// Earlier versions ignore a specialization constant that sizes an array.
constexpr uint32_t kLeastMoltenVk = 10300;

GpuKind kind_of(VkPhysicalDeviceType type) {
  switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return GpuKind::discrete;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return GpuKind::integrated;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return GpuKind::software;
    default: return GpuKind::other;
  }
}

std::string lack_of(const Instance& vk, VkPhysicalDevice device, const VkPhysicalDeviceLimits& limits,
                    const VkPhysicalDeviceSubgroupProperties& subgroups) {
  if (vk.queue_family(device) < 0) return "it has no queue for compute shaders";
  if ((subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0 ||
      (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) == 0) {
    return "its driver lacks subgroup arithmetic";
  }
  if (!vk.offers(device, VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME)) return "its driver lacks VK_KHR_push_descriptor";
  if (std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) < kWorkgroupThreads ||
      limits.maxComputeSharedMemorySize < kSharedBytes || limits.maxPerStageDescriptorStorageBuffers < kBindings) {
    return fmt::format("it cannot run workgroups of {} threads with {} KiB of shared memory and {} buffers",
                       kWorkgroupThreads, kSharedBytes >> 10, kBindings);
  }
  return "";
}

// A GPU that only emulates them is faster with floats.
bool has_integer_dot(const Instance& vk, VkPhysicalDevice device, uint32_t version, GpuKind kind) {
  if (version < VK_API_VERSION_1_3 && !vk.offers(device, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    return false;
  }
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &dot};
  vk.GetPhysicalDeviceFeatures2(device, &features);
  VkPhysicalDeviceShaderIntegerDotProductProperties speeds{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &speeds};
  vk.GetPhysicalDeviceProperties2(device, &properties);
  return dot.shaderIntegerDotProduct == VK_TRUE &&
         (speeds.integerDotProduct4x8BitPackedSignedAccelerated == VK_TRUE || kind == GpuKind::software);
}

// A card counts its largest own heap. A GPU that shares memory may have a small one set aside, and uses the others too.
void measure_memory(const Instance& vk, VkPhysicalDevice device, Gpu& gpu) {
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  const bool has_budget = vk.offers(device, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  const VkPhysicalDeviceMemoryProperties memory = vk.memory(device, has_budget ? &budget : nullptr);
  for (uint32_t index = 0; index < memory.memoryHeapCount; ++index) {
    const VkMemoryHeap& heap = memory.memoryHeaps[index];
    if (!gpu.shares_memory) {
      if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0 || heap.size < gpu.memory_bytes) continue;
      gpu.memory_bytes = gpu.free_bytes = 0;
    }
    const uint64_t allowed = has_budget ? std::min(heap.size, budget.heapBudget[index]) : heap.size;
    gpu.memory_bytes += heap.size;
    gpu.free_bytes += allowed - std::min<uint64_t>(allowed, budget.heapUsage[index]);
  }
}

}  // namespace

Gpu survey(const Instance& vk, VkPhysicalDevice device) {
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  const VkPhysicalDeviceProperties& basics = all.properties;
  vk.GetPhysicalDeviceProperties(device, &all.properties);
  Gpu gpu{.name = basics.deviceName,
          .driver = fmt::format("driver {:#x}", basics.driverVersion),
          .kind = kind_of(basics.deviceType)};
  if (basics.apiVersion < VK_API_VERSION_1_1) {
    gpu.unfit = "its driver is older than Vulkan 1.1";
    return gpu;
  }

  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): an id of 0 stands for a driver that gives none
  VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
  const bool names_driver = basics.apiVersion >= VK_API_VERSION_1_2;
  VkPhysicalDeviceMaintenance3Properties allocations{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES,
                                                     names_driver ? &driver : nullptr};
  VkPhysicalDeviceSubgroupProperties subgroups{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES, &allocations};
  VkPhysicalDeviceMaintenance4Properties buffers{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES, &subgroups,
                                                 UINT64_MAX};
  all.pNext = basics.apiVersion >= VK_API_VERSION_1_3 ? static_cast<void*>(&buffers) : &subgroups;
  vk.GetPhysicalDeviceProperties2(device, &all);

  if (names_driver) gpu.driver = fmt::format("{} {}", driver.driverName, driver.driverInfo);
  gpu.unfit = lack_of(vk, device, basics.limits, subgroups);
  if (driver.driverID == VK_DRIVER_ID_MOLTENVK && basics.driverVersion < kLeastMoltenVk) {
    gpu.unfit = "its MoltenVK is older than version 1.3; run `brew upgrade molten-vk`";
  }
  gpu.shares_memory = gpu.kind == GpuKind::integrated || gpu.kind == GpuKind::software;
  measure_memory(vk, device, gpu);
  gpu.subgroup_size = static_cast<int>(subgroups.subgroupSize);
  gpu.limits.buffer_bytes = std::min(allocations.maxMemoryAllocationSize, buffers.maxBufferSize);
  gpu.limits.binding_bytes =
      std::min({uint64_t{basics.limits.maxStorageBufferRange}, gpu.limits.buffer_bytes, kMostBindingBytes});
  gpu.limits.groups = std::ranges::min(basics.limits.maxComputeWorkGroupCount);
  gpu.limits.integer_dot = has_integer_dot(vk, device, basics.apiVersion, gpu.kind);

  const std::string words = fmt::format("{} {} {}", gpu.name, gpu.driver, gpu.subgroup_size);
  uint64_t sum = checksum(std::as_bytes(std::span(words)));
  for (const std::span<const uint32_t> code : shader_code()) sum = checksum(std::as_bytes(code), sum);
  gpu.identity =
      fmt::format("{:04x}-{:04x}-{:08x}-{:016x}", basics.vendorID, basics.deviceID, basics.driverVersion, sum);
  return gpu;
}

std::vector<Gpu> find_gpus() {
  const Instance vk;
  std::vector<Gpu> gpus;
  for (VkPhysicalDevice device : vk.devices()) {
    gpus.push_back(survey(vk, device));
    gpus.back().index = static_cast<int>(gpus.size()) - 1;
  }
  return gpus;
}

}  // namespace caravan::vulkan
