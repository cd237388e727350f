#include "vulkan/device.h"

#include "base/error.h"
#include "vulkan/survey.h"

namespace caravan::vulkan {
namespace {

// A submission is kept to a second or two of the slowest real GPU. Software is a thousand times slower.
constexpr uint64_t kHangSeconds = 60;
constexpr uint64_t kSoftwareHangSeconds = 3600;
constexpr uint64_t kNanoseconds = 1'000'000'000;

}  // namespace

Device::Device(Gpu chosen) : gpu(std::move(chosen)) {
  if (!gpu.unfit.empty()) refuse("cannot be used: " + gpu.unfit);
  const std::vector<VkPhysicalDevice> devices = vk.devices();
  if (gpu.index >= std::ssize(devices) || survey(vk, devices[gpu.index]).identity != gpu.identity) {
    refuse("is no longer there");
  }
  VkPhysicalDevice physical = devices[gpu.index];
  queue_family = vk.queue_family(physical);
  memory = vk.memory(physical);

  std::vector<const char*> extensions{VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME};
  // A portability device insists on the first. What it leaves out is all about drawing.
  for (const char* name : {"VK_KHR_portability_subset", VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME}) {
    if (vk.offers(physical, name)) extensions.push_back(name);
  }
  const VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES, nullptr, VK_TRUE};
  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = queue_family,
                                       .queueCount = 1,
                                       .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = gpu.limits.integer_dot ? &dot : nullptr,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queues,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  check(vk.CreateDevice(physical, &info, nullptr, &handle), "start");
  vk.GetDeviceQueue(handle, queue_family, 0, &queue);
}

Device::~Device() {
  if (hung_) {
    vk.abandon();
  } else {
    vk.DestroyDevice(handle, nullptr);
  }
}

void Device::refuse(std::string_view what) const { fail("The GPU {} {}.", gpu.name, what); }

void Device::check_alive() const {
  if (!is_alive()) refuse(death_);
}

void Device::check(VkResult result, std::string_view action) {
  if (result == VK_SUCCESS) return;
  if (result == VK_ERROR_DEVICE_LOST) {
    death_ = "was lost: its driver reset it, or it was removed (VK_ERROR_DEVICE_LOST)";
    refuse(death_);
  }
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY) {
    throw OutOfMemory(
        fmt::format("The GPU {} is out of memory, and could not {} ({}).", gpu.name, action, name_of(result)));
  }
  refuse(fmt::format("could not {} ({})", action, name_of(result)));
}

void Device::wait_for(VkFence fence) {
  const uint64_t seconds = gpu.kind == GpuKind::software ? kSoftwareHangSeconds : kHangSeconds;
  const VkResult result = vk.WaitForFences(handle, 1, &fence, VK_TRUE, seconds * kNanoseconds);
  if (result == VK_TIMEOUT) {
    hung_ = true;
    death_ = fmt::format("hangs: a step did not finish in {} seconds", seconds);
    refuse(death_);
  }
  check(result, "finish a step");
  check(vk.ResetFences(handle, 1, &fence), "finish a step");
}

}  // namespace caravan::vulkan
