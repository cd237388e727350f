#pragma once

#include "vulkan/gpu.h"
#include "vulkan/instance.h"

namespace caravan::vulkan {

// Everything but its index.
Gpu survey(const Instance& vk, VkPhysicalDevice device);

}  // namespace caravan::vulkan
