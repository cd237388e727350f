#include "vulkan/pipelines.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/output_file.h"
#include "vulkan/checksum.h"

namespace caravan::vulkan {
namespace {

constexpr uint64_t kMostCacheBytes = uint64_t{256} << 20;

// Drivers may crash on a damaged cache, so the file starts with a line that vouches for the rest.
std::string heading_of(const Gpu& gpu, std::string_view data) {
  return fmt::format("caravan pipelines 1 {} {:016x}\n", gpu.identity, checksum(std::as_bytes(std::span(data))));
}

std::string stored_cache(const Gpu& gpu, const Path& file) {
  if (!size_of(file)) return "";
  try {
    const std::string stored = read_file(file, kMostCacheBytes);
    std::string data = stored.substr(stored.find('\n') + 1);
    if (stored.starts_with(heading_of(gpu, data))) return data;
  } catch (const Error& error) {
    log_detail("Shaders will be compiled again: {}", error.what());
  }
  return "";
}

}  // namespace

Pipelines::Pipelines(Device& device, Path file)
    : device_(device), file_(std::move(file)), bindings_(device), layout_(device), cache_(device) {
  VkDescriptorSetLayoutBinding bindings[kBindings];
  for (uint32_t index = 0; index < kBindings; ++index) {
    bindings[index] = {index, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  }
  const VkDescriptorSetLayoutCreateInfo set{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, nullptr,
                                            VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR, kBindings,
                                            bindings};
  device.check(device.vk.CreateDescriptorSetLayout(device.handle, &set, nullptr, &bindings_.handle), "start");
  const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, kConstantBytes};
  const VkPipelineLayoutCreateInfo layout{
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &bindings_.handle, 1, &constants};
  device.check(device.vk.CreatePipelineLayout(device.handle, &layout, nullptr, &layout_.handle), "start");

  const std::string data = stored_cache(device.gpu, file_);
  saved_bytes_ = data.size();
  const VkPipelineCacheCreateInfo cache{VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0, data.size(),
                                        data.data()};
  device.check(device.vk.CreatePipelineCache(device.handle, &cache, nullptr, &cache_.handle), "start");
}

VkPipeline Pipelines::pipeline_for(const Kernel& kernel) {
  VkPipeline& pipeline = pipelines_.try_emplace(kernel, device_).first->second.handle;
  if (pipeline != VK_NULL_HANDLE) return pipeline;

  const std::span<const uint32_t> code = shader_code()[static_cast<size_t>(kernel.shader)];
  const VkShaderModuleCreateInfo source{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, code.size_bytes(),
                                        code.data()};
  Owned<VkShaderModule, &Instance::DestroyShaderModule> shader(device_);
  device_.check(device_.vk.CreateShaderModule(device_.handle, &source, nullptr, &shader.handle), "compile a shader");
  std::vector<VkSpecializationMapEntry> entries(kernel.constants.size());
  for (uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, id * 4, 4};
  const VkSpecializationInfo constants{static_cast<uint32_t>(entries.size()), entries.data(), sizeof kernel.constants,
                                       kernel.constants.data()};
  const VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                         .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0,
                                                   VK_SHADER_STAGE_COMPUTE_BIT, shader.handle, "main", &constants},
                                         .layout = layout_.handle};
  device_.check(device_.vk.CreateComputePipelines(device_.handle, cache_.handle, 1, &info, nullptr, &pipeline),
                "compile a shader");
  has_news_ = true;
  return pipeline;
}

void Pipelines::save() {
  if (!std::exchange(has_news_, false) || file_.empty()) return;
  size_t bytes = 0;
  device_.vk.GetPipelineCacheData(device_.handle, cache_.handle, &bytes, nullptr);
  if (bytes <= saved_bytes_) return;
  std::string data(bytes, '\0');
  if (device_.vk.GetPipelineCacheData(device_.handle, cache_.handle, &bytes, data.data()) != VK_SUCCESS) return;
  data.resize(bytes);
  saved_bytes_ = bytes;
  try {
    replace_file(file_, heading_of(device_.gpu, data) + data);
  } catch (const Error& error) {
    log_detail("The compiled shaders are not kept: {}", error.what());
  }
}

}  // namespace caravan::vulkan
