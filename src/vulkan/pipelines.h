#pragma once

#include <map>

#include "base/file.h"
#include "vulkan/device.h"
#include "vulkan/shaders.h"

namespace caravan::vulkan {

// Every shader has the same layout: this many storage buffers, and this much of push constants.
inline constexpr uint32_t kBindings = 6;
inline constexpr uint32_t kConstantBytes = 128;

// Compiles each kernel at its first use, and keeps the driver's work in a file for the next run.
class Pipelines {
 public:
  Pipelines(Device& device, Path file);

  VkPipelineLayout layout() const { return layout_.handle; }
  VkPipeline pipeline_for(const Kernel& kernel);
  // Does nothing if there is nothing new, or the file cannot be written.
  void save();

 private:
  Device& device_;
  Path file_;
  Owned<VkDescriptorSetLayout, &Instance::DestroyDescriptorSetLayout> bindings_;
  Owned<VkPipelineLayout, &Instance::DestroyPipelineLayout> layout_;
  Owned<VkPipelineCache, &Instance::DestroyPipelineCache> cache_;
  std::map<Kernel, Owned<VkPipeline, &Instance::DestroyPipeline>> pipelines_;
  size_t saved_bytes_ = 0;
  bool has_news_ = false;
};

}  // namespace caravan::vulkan
