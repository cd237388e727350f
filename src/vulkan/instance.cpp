#include "vulkan/instance.h"

#include <algorithm>

#include "base/error.h"
#include "base/module.h"

namespace caravan::vulkan {
namespace {

constexpr const char* kNoDriver = "no Vulkan driver finds a device; install your GPU's driver";

// Asks for the count, and then for the items.
template <class Item>
std::vector<Item> listed(const auto& list) {
  uint32_t count = 0;
  list(&count, nullptr);
  std::vector<Item> items(count);
  if (count > 0) list(&count, items.data());
  items.resize(count);
  return items;
}

bool is_among(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const auto& extension) { return extension.extensionName == name; });
}

PFN_vkGetInstanceProcAddr load_library() {
  try {
    return reinterpret_cast<PFN_vkGetInstanceProcAddr>(load_system_library("vulkan", 1, "vkGetInstanceProcAddr"));
  } catch (const Error& error) {
    fail("no Vulkan library is installed ({})", error.what());
  }
}

}  // namespace

Instance::Instance() {
  const PFN_vkGetInstanceProcAddr find = load_library();
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  const auto list_extensions = reinterpret_cast<PFN_vkEnumerateInstanceExtensionProperties>(
      find(nullptr, "vkEnumerateInstanceExtensionProperties"));
  if (create == nullptr || list_extensions == nullptr || find(nullptr, "vkEnumerateInstanceVersion") == nullptr) {
    fail("the Vulkan library is older than version 1.1");
  }

  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "Caravan", .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  // Without this, the loader hides MoltenVK.
  const char* const portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  const auto extensions = listed<VkExtensionProperties>(
      [&](uint32_t* count, VkExtensionProperties* items) { list_extensions(nullptr, count, items); });
  if (is_among(extensions, portability)) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  const VkResult result = create(&info, nullptr, &instance_);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) throw Error(kNoDriver);
  if (result != VK_SUCCESS) fail("the Vulkan library does not start ({})", name_of(result));

#define CARAVAN_FIND(name) name = reinterpret_cast<PFN_vk##name>(find(instance_, "vk" #name));
  CARAVAN_VULKAN_CALLS(CARAVAN_FIND)
#undef CARAVAN_FIND
}

Instance::~Instance() {
  if (instance_ != VK_NULL_HANDLE) DestroyInstance(instance_, nullptr);
}

std::vector<VkPhysicalDevice> Instance::devices() const {
  auto found = listed<VkPhysicalDevice>([&](uint32_t* count, VkPhysicalDevice* items) {
    if (EnumeratePhysicalDevices(instance_, count, items) < 0) *count = 0;
  });
  if (found.empty()) throw Error(kNoDriver);
  return found;
}

bool Instance::offers(VkPhysicalDevice device, std::string_view extension) const {
  return is_among(listed<VkExtensionProperties>([&](uint32_t* count, VkExtensionProperties* items) {
                    EnumerateDeviceExtensionProperties(device, nullptr, count, items);
                  }),
                  extension);
}

int Instance::queue_family(VkPhysicalDevice device) const {
  const auto families = listed<VkQueueFamilyProperties>([&](uint32_t* count, VkQueueFamilyProperties* items) {
    GetPhysicalDeviceQueueFamilyProperties(device, count, items);
  });
  // A queue that does not draw lets the desktop go on while a long prompt is read.
  for (const VkQueueFlags mask : {VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT, +VK_QUEUE_COMPUTE_BIT}) {
    for (size_t index = 0; index < families.size(); ++index) {
      if ((families[index].queueFlags & mask) == VK_QUEUE_COMPUTE_BIT) return static_cast<int>(index);
    }
  }
  return -1;
}

VkPhysicalDeviceMemoryProperties Instance::memory(VkPhysicalDevice device, void* extension) const {
  VkPhysicalDeviceMemoryProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, extension};
  GetPhysicalDeviceMemoryProperties2(device, &properties);
  return properties.memoryProperties;
}

std::string name_of(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "VK_ERROR_OUT_OF_HOST_MEMORY";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "VK_ERROR_OUT_OF_DEVICE_MEMORY";
    case VK_ERROR_INITIALIZATION_FAILED: return "VK_ERROR_INITIALIZATION_FAILED";
    case VK_ERROR_DEVICE_LOST: return "VK_ERROR_DEVICE_LOST";
    case VK_ERROR_MEMORY_MAP_FAILED: return "VK_ERROR_MEMORY_MAP_FAILED";
    case VK_ERROR_LAYER_NOT_PRESENT: return "VK_ERROR_LAYER_NOT_PRESENT";
    case VK_ERROR_TOO_MANY_OBJECTS: return "VK_ERROR_TOO_MANY_OBJECTS";
    default: return fmt::format("VkResult {}", static_cast<int>(result));
  }
}

}  // namespace caravan::vulkan
