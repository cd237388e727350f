// VK_LAYER_CARAVAN_test: makes lavapipe pose as a GPU, logs calls and injects faults. It is steered by variables named
// CARAVAN_LAYER_*, which tests/acceptance/posed_gpu.py describes; BINDING and GROUPS also lower limits, and the fault
// "no_barriers" drops the barriers between shaders. It takes every device to have the same driver.

#include <fcntl.h>
#include <unistd.h>
#include <vulkan/vk_layer.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

namespace {

std::string setting(const std::string& name) {
  const char* value = std::getenv(("CARAVAN_LAYER_" + name).c_str());
  return value == nullptr ? "" : value;
}

template <class Number>
Number number(const std::string& name, Number usual) {
  return setting(name).empty() ? usual : static_cast<Number>(std::stoull(setting(name)));
}

// Appended line by line, so that a process may be killed and several may share the file.
void log_call(const std::string& call, uint64_t amount = 1) {
  const int file = open(setting("LOG").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return;
  dprintf(file, "%s %s\n", call.c_str(), std::to_string(amount).c_str());
  close(file);
}

// Asked once by each call that the fault can strike.
bool strikes(const std::string& fault) {
  static std::atomic<uint64_t> calls = 0;
  if (setting("FAULT") != fault) return false;
  if (!setting("WHILE").empty() && access(setting("WHILE").c_str(), F_OK) != 0) return false;
  return ++calls >= number<uint64_t>("FROM", 1);
}

// A discrete GPU has two kinds of memory, of which the host cannot map the first. Both are really lavapipe's only one.
bool is_discrete() { return setting("KIND") == "discrete"; }
constexpr uint32_t kDeviceMemory = 0;
constexpr uint32_t kHostMemory = 1;

enum class Health { sound, lost, hung };

struct DeviceState {
  Health health = Health::sound;
  std::map<VkDeviceMemory, uint64_t> own_memory;
};

std::mutex mutex;
std::map<VkDevice, DeviceState> devices;
std::map<VkQueue, VkDevice> owners;

Health health_of(VkDevice device) {
  const std::lock_guard lock(mutex);
  return devices[device].health;
}

void set_health(VkDevice device, Health health) {
  const std::lock_guard lock(mutex);
  devices[device].health = health;
}

VkDevice owner_of(VkQueue queue) {
  const std::lock_guard lock(mutex);
  return owners[queue];
}

// The function of the same name in the next layer down.
template <auto Ours>
decltype(Ours) next = nullptr;

PFN_vkGetInstanceProcAddr next_instance_function = nullptr;
PFN_vkGetDeviceProcAddr next_device_function = nullptr;
VkInstance latest_instance = VK_NULL_HANDLE;

void pose(VkPhysicalDeviceProperties& properties) {
  if (!setting("KIND").empty()) {
    properties.deviceType =
        is_discrete() ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    std::snprintf(properties.deviceName, sizeof properties.deviceName, "Posed GPU");
  }
  properties.driverVersion = number("DRIVER", properties.driverVersion);
  properties.limits.maxStorageBufferRange = number("BINDING", properties.limits.maxStorageBufferRange);
  for (uint32_t& groups : properties.limits.maxComputeWorkGroupCount) groups = number("GROUPS", groups);
}

void pose(VkPhysicalDeviceMemoryProperties& memory) {
  if (is_discrete()) {
    memory.memoryHeapCount = memory.memoryTypeCount = 2;
    memory.memoryHeaps[kHostMemory] = {memory.memoryHeaps[0].size, 0};
    memory.memoryTypes[kHostMemory] = {memory.memoryTypes[0].propertyFlags & ~VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1};
    memory.memoryTypes[kDeviceMemory].propertyFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  }
  memory.memoryHeaps[0].size = number("MEMORY", memory.memoryHeaps[0].size);
}

void pose(VkMemoryRequirements& requirements) {
  if (is_discrete()) requirements.memoryTypeBits |= 1U << kHostMemory;
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* out) {
  next<get_properties>(device, out);
  pose(*out);
}

void get_properties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* out) {
  next<get_properties2>(device, out);
  pose(out->properties);
}

void get_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* out) {
  next<get_memory>(device, out);
  pose(*out);
}

void get_memory2(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* out) {
  next<get_memory2>(device, out);
  pose(out->memoryProperties);
  for (auto* link = static_cast<VkBaseOutStructure*>(out->pNext); link != nullptr; link = link->pNext) {
    if (link->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT) continue;
    auto* budget = reinterpret_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(link);
    for (uint32_t heap = 0; heap < out->memoryProperties.memoryHeapCount; ++heap) {
      budget->heapBudget[heap] = out->memoryProperties.memoryHeaps[heap].size;
      budget->heapUsage[heap] = 0;
    }
  }
}

void get_requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* out) {
  next<get_requirements>(device, buffer, out);
  pose(*out);
}

void get_requirements2(VkDevice device, const VkBufferMemoryRequirementsInfo2* info, VkMemoryRequirements2* out) {
  next<get_requirements2>(device, info, out);
  pose(out->memoryRequirements);
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* host,
                  VkDeviceMemory* out) {
  const bool is_own = info->memoryTypeIndex == kDeviceMemory;
  log_call(is_own ? "allocate" : "allocate_host", info->allocationSize);
  const std::lock_guard lock(mutex);
  uint64_t held = info->allocationSize;
  for (const auto& [memory, bytes] : devices[device].own_memory) held += bytes;
  if (strikes("no_memory") || (is_own && held > number("MEMORY", held))) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkMemoryAllocateInfo real = *info;
  real.memoryTypeIndex = 0;
  const VkResult result = next<allocate>(device, &real, host, out);
  if (result == VK_SUCCESS && is_own) devices[device].own_memory[*out] = info->allocationSize;
  return result;
}

void free_memory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* host) {
  const std::lock_guard lock(mutex);
  devices[device].own_memory.erase(memory);
  next<free_memory>(device, memory, host);
}

VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size, VkMemoryMapFlags flags,
             void** out) {
  const std::lock_guard lock(mutex);
  if (is_discrete() && devices[device].own_memory.contains(memory)) return VK_ERROR_MEMORY_MAP_FAILED;
  return next<map>(device, memory, offset, size, flags, out);
}

void get_queue(VkDevice device, uint32_t family, uint32_t index, VkQueue* out) {
  next<get_queue>(device, family, index, out);
  const std::lock_guard lock(mutex);
  owners[*out] = device;
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* submits, VkFence fence) {
  log_call("submit");
  VkDevice device = owner_of(queue);
  if (strikes("crash")) std::raise(SIGKILL);
  if (health_of(device) == Health::lost) return VK_ERROR_DEVICE_LOST;
  if (strikes("lost")) set_health(device, Health::lost);
  if (strikes("hang")) set_health(device, Health::hung);
  return next<submit>(queue, count, submits, fence);
}

// The work really ends, so that lavapipe can be torn down. But a wait with no limit for a hung device never does.
VkResult after_waiting(VkDevice device, VkResult result, uint64_t timeout = UINT64_MAX) {
  const Health health = health_of(device);
  while (health == Health::hung && timeout == UINT64_MAX) pause();
  return health == Health::sound ? result : health == Health::lost ? VK_ERROR_DEVICE_LOST : VK_TIMEOUT;
}

VkResult wait_for_fences(VkDevice device, uint32_t count, const VkFence* fences, VkBool32 all, uint64_t timeout) {
  return after_waiting(device, next<wait_for_fences>(device, count, fences, all, timeout), timeout);
}

VkResult wait_for_device(VkDevice device) { return after_waiting(device, next<wait_for_device>(device)); }

VkResult wait_for_queue(VkQueue queue) { return after_waiting(owner_of(queue), next<wait_for_queue>(queue)); }

void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  if (!strikes("wrong")) next<dispatch>(commands, x, y, z);
}

// Barriers between transfers and the host stay.
void barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to, VkDependencyFlags flags,
             uint32_t memory_count, const VkMemoryBarrier* memory, uint32_t buffer_count,
             const VkBufferMemoryBarrier* buffers, uint32_t image_count, const VkImageMemoryBarrier* images) {
  if ((from & to & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) != 0 && strikes("no_barriers")) return;
  next<barrier>(commands, from, to, flags, memory_count, memory, buffer_count, buffers, image_count, images);
}

VkResult create_cache(VkDevice device, const VkPipelineCacheCreateInfo* info, const VkAllocationCallbacks* host,
                      VkPipelineCache* out) {
  log_call("pipeline_cache", info->initialDataSize);
  return next<create_cache>(device, info, host, out);
}

// Where the loader says which layer comes next.
template <class Link>
Link* link_in(const void* chain, VkStructureType type) {
  auto* link = static_cast<const Link*>(chain);
  while (link->sType != type || link->function != VK_LAYER_LINK_INFO) {
    link = static_cast<const Link*>(link->pNext);
  }
  return const_cast<Link*>(link);
}

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* host, VkInstance* out) {
  log_call("instance");
  auto* link = link_in<VkLayerInstanceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
  next_instance_function = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
  link->u.pLayerInfo = link->u.pLayerInfo->pNext;
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(next_instance_function(nullptr, "vkCreateInstance"));
  const VkResult result = create(info, host, out);
  if (result == VK_SUCCESS) latest_instance = *out;
  return result;
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info, const VkAllocationCallbacks* host,
                       VkDevice* out) {
  log_call("device");
  if (strikes("no_device")) return VK_ERROR_INITIALIZATION_FAILED;
  auto* link = link_in<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
  next_device_function = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
  link->u.pLayerInfo = link->u.pLayerInfo->pNext;
  const VkResult result = next<create_device>(physical, info, host, out);
  const std::lock_guard lock(mutex);
  if (result == VK_SUCCESS) devices[*out] = {};
  return result;
}

using Hook = PFN_vkVoidFunction (*)(PFN_vkVoidFunction below);

template <auto Ours>
PFN_vkVoidFunction hook(PFN_vkVoidFunction below) {
  next<Ours> = reinterpret_cast<decltype(Ours)>(below);
  return reinterpret_cast<PFN_vkVoidFunction>(Ours);
}

PFN_vkVoidFunction hooked(const std::map<std::string, Hook>& hooks, const char* name, PFN_vkVoidFunction below) {
  const auto found = hooks.find(name);
  return below == nullptr || found == hooks.end() ? below : found->second(below);
}

PFN_vkVoidFunction device_function(VkDevice device, const char* name) {
  if (std::string_view(name) == "vkGetDeviceProcAddr") return reinterpret_cast<PFN_vkVoidFunction>(device_function);
  return hooked({{"vkGetBufferMemoryRequirements", hook<get_requirements>},
                 {"vkGetBufferMemoryRequirements2", hook<get_requirements2>},
                 {"vkAllocateMemory", hook<allocate>},
                 {"vkFreeMemory", hook<free_memory>},
                 {"vkMapMemory", hook<map>},
                 {"vkGetDeviceQueue", hook<get_queue>},
                 {"vkQueueSubmit", hook<submit>},
                 {"vkWaitForFences", hook<wait_for_fences>},
                 {"vkDeviceWaitIdle", hook<wait_for_device>},
                 {"vkQueueWaitIdle", hook<wait_for_queue>},
                 {"vkCmdDispatch", hook<dispatch>},
                 {"vkCmdPipelineBarrier", hook<barrier>},
                 {"vkCreatePipelineCache", hook<create_cache>}},
                name, next_device_function(device, name));
}

PFN_vkVoidFunction instance_function(VkInstance instance, const char* name) {
  const std::string_view wanted = name;
  if (wanted == "vkGetInstanceProcAddr") return reinterpret_cast<PFN_vkVoidFunction>(instance_function);
  if (wanted == "vkCreateInstance") return reinterpret_cast<PFN_vkVoidFunction>(create_instance);
  if (next_instance_function == nullptr) return nullptr;
  return hooked({{"vkCreateDevice", hook<create_device>},
                 {"vkGetPhysicalDeviceProperties", hook<get_properties>},
                 {"vkGetPhysicalDeviceProperties2", hook<get_properties2>},
                 {"vkGetPhysicalDeviceProperties2KHR", hook<get_properties2>},
                 {"vkGetPhysicalDeviceMemoryProperties", hook<get_memory>},
                 {"vkGetPhysicalDeviceMemoryProperties2", hook<get_memory2>}},
                name, next_instance_function(instance == nullptr ? latest_instance : instance, name));
}

}  // namespace

extern "C" [[gnu::visibility("default")]] VkResult vkNegotiateLoaderLayerInterfaceVersion(
    VkNegotiateLayerInterface* pVersionStruct) {
  pVersionStruct->loaderLayerInterfaceVersion = 2;
  pVersionStruct->pfnGetInstanceProcAddr = instance_function;
  pVersionStruct->pfnGetDeviceProcAddr = device_function;
  pVersionStruct->pfnGetPhysicalDeviceProcAddr = nullptr;
  return VK_SUCCESS;
}
