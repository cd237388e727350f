#include "vulkan/recorder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>
#include <cstring>

#include "base/size.h"

namespace caravan::vulkan {
namespace {

// A layer has two tables, and models have few kinds of layer.
constexpr size_t kRecentTables = 8;
constexpr size_t kTableAlignment = kBindingAlignment / sizeof(int32_t);

constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kAccesses = kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

}  // namespace

Recorder::Recorder(Allocator& memory, Pipelines& pipelines, uint64_t download_bytes)
    : allocator(memory),
      limits(memory.device.gpu.limits),
      upload_bytes(std::min(kUploadBytes, limits.buffer_bytes)),
      device_(memory.device),
      pipelines_(pipelines),
      uploads_(memory, upload_bytes, Residence::upload),
      nothing_(memory, kBindingAlignment),
      downloads_(memory, Residence::download),
      host_tables_(memory, Residence::upload),
      tables_(memory),
      fence_(device_),
      pool_(device_) {
  downloads_.reserve(download_bytes);
  host_tables_.reserve(kTableBytes);
  tables_.reserve(kTableBytes);
  const Instance& vk = device_.vk;
  const VkFenceCreateInfo fence{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  device_.check(vk.CreateFence(device_.handle, &fence, nullptr, &fence_.handle), "start");
  const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                     VK_COMMAND_POOL_CREATE_TRANSIENT_BIT, device_.queue_family};
  device_.check(vk.CreateCommandPool(device_.handle, &pool, nullptr, &pool_.handle), "start");
  const VkCommandBufferAllocateInfo buffers{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_.handle,
                                            VK_COMMAND_BUFFER_LEVEL_PRIMARY, static_cast<uint32_t>(commands_.size())};
  device_.check(vk.AllocateCommandBuffers(device_.handle, &buffers, commands_.data()), "start");
  allocator.before_release = [this] {
    try {
      submit();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  };
}

Recorder::~Recorder() { allocator.before_release = nullptr; }

void Recorder::begin(VkCommandBuffer commands) {
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                      VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  device_.check(device_.vk.BeginCommandBuffer(commands, &info), "record a step");
  barrier(commands, kStages, kAccesses);
}

void Recorder::barrier(VkCommandBuffer commands, VkPipelineStageFlags stages, VkAccessFlags access) {
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, access};
  device_.vk.CmdPipelineBarrier(commands, kStages, stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
  uses_.clear();
}

VkCommandBuffer Recorder::commands_for(std::span<const Binding> uses) {
  if (failure_) std::rethrow_exception(failure_);
  VkCommandBuffer commands = commands_[1];
  if (!is_recording_) begin(commands);
  is_recording_ = true;
  const bool depends = std::ranges::any_of(uses, [&](const Binding& use) {
    return std::ranges::any_of(uses_, [&](const Binding& earlier) {
      return (use.is_written || earlier.is_written) && use.view.overlaps(earlier.view);
    });
  });
  if (depends) barrier(commands, kStages, kAccesses);
  uses_.insert(uses_.end(), uses.begin(), uses.end());
  return commands;
}

void Recorder::dispatch_bytes(const Kernel& kernel, const Grid& grid, std::span<const std::byte> constants,
                              std::span<const Binding> bindings) {
  if (failure_) std::rethrow_exception(failure_);
  if (std::ranges::count(grid.counts, 0) > 0) return;
  VkDescriptorBufferInfo buffers[kBindings];
  VkWriteDescriptorSet writes[kBindings];
  for (uint32_t index = 0; index < kBindings; ++index) {
    const bool is_used = index < bindings.size() && bindings[index].view.bytes > 0;
    const View view = is_used ? bindings[index].view : nothing_.view();
    assert(view.offset % kBindingAlignment == 0);
    if (view.bytes > limits.binding_bytes) {
      device_.refuse(fmt::format("lets a shader see {} of a buffer, and this step needs {}. Try a smaller --batch",
                                 format_size(limits.binding_bytes), format_size(view.bytes)));
    }
    buffers[index] = {view.buffer, view.offset, view.bytes};
    writes[index] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                     .dstBinding = index,
                     .descriptorCount = 1,
                     .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                     .pBufferInfo = &buffers[index]};
  }

  const Instance& vk = device_.vk;
  VkPipeline pipeline = pipelines_.pipeline_for(kernel);
  uint32_t words[kConstantBytes / 4] = {};  // the first workgroup, and then the constants
  std::memcpy(&words[4], constants.data(), constants.size());
  const auto [width, height, depth] = grid.counts;
  for (uint64_t z = 0; z < depth; z += limits.groups) {
    for (uint64_t y = 0; y < height; y += limits.groups) {
      for (uint64_t x = 0; x < width; x += limits.groups) {
        VkCommandBuffer commands = commands_for(bindings);
        words[0] = grid.first_x + x;
        words[1] = y;
        words[2] = z;
        const auto within = [&](uint64_t count) { return std::min<uint32_t>(count, limits.groups); };
        vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
        vk.CmdPushDescriptorSetKHR(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.layout(), 0, kBindings, writes);
        vk.CmdPushConstants(commands, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof words, words);
        vk.CmdDispatch(commands, within(width - x), within(height - y), within(depth - z));
        ++counters.dispatches;
      }
    }
  }
}

void Recorder::copy(const View& from, const View& to) {
  if (from.bytes == 0) return;
  const VkBufferCopy region{from.offset, to.offset, from.bytes};
  device_.vk.CmdCopyBuffer(commands_for({{{from}, written(to)}}), from.buffer, to.buffer, 1, &region);
}

void Recorder::clear(const View& view) {
  if (view.bytes > 0)
    device_.vk.CmdFillBuffer(commands_for({{written(view)}}), view.buffer, view.offset, view.bytes, 0);
}

std::span<std::byte> Recorder::upload(const View& to) {
  if (uploaded_bytes_ + to.bytes > upload_bytes) submit();
  const View from = uploads_.view().part(uploaded_bytes_, to.bytes);
  copy(from, to);
  uploaded_bytes_ += to.bytes;
  return {uploads_.mapped() + from.offset, to.bytes};
}

View Recorder::table(std::span<const int32_t> numbers) {
  if (numbers.empty()) return {};
  for (const View& recent : recent_tables_) {
    const auto held = std::span(numbers_).subspan(recent.offset / sizeof(int32_t), recent.bytes / sizeof(int32_t));
    if (std::ranges::equal(held, numbers)) return recent;
  }
  size_t start = parts_of(numbers_.size(), kTableAlignment) * kTableAlignment;
  if (start * sizeof(int32_t) + numbers.size_bytes() > std::min(tables_.all().bytes, host_tables_.all().bytes)) {
    submit();
    recent_tables_.clear();
    start = sent_numbers_ = 0;
    host_tables_.reserve(kRecentTables * numbers.size_bytes());
    tables_.reserve(kRecentTables * numbers.size_bytes());
  }
  numbers_.resize(start);
  numbers_.insert(numbers_.end(), numbers.begin(), numbers.end());
  if (recent_tables_.size() == kRecentTables) recent_tables_.erase(recent_tables_.begin());
  return recent_tables_.emplace_back(tables_.all().part(start * sizeof(int32_t), numbers.size_bytes()));
}

std::span<std::byte> Recorder::download(const View& from) {
  copy(from, downloads_.reserve(from.bytes));
  submit();
  counters.downloaded_bytes += from.bytes;
  numbers_.clear();
  recent_tables_.clear();
  sent_numbers_ = 0;
  pipelines_.save();
  return {downloads_.mapped(), from.bytes};
}

void Recorder::charge(uint64_t work) {
  if (work_ + work > kMostWork) submit();
  work_ += work;
}

void Recorder::submit() {
  if (failure_) std::rethrow_exception(failure_);
  work_ = 0;
  if (!is_recording_) return;
  try {
    send();
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
  is_recording_ = false;
  uploaded_bytes_ = 0;
}

void Recorder::send() {
  const Instance& vk = device_.vk;
  begin(commands_[0]);
  if (const auto unsent = std::as_bytes(std::span(numbers_).subspan(sent_numbers_)); !unsent.empty()) {
    const VkBufferCopy region{sent_numbers_ * sizeof(int32_t), sent_numbers_ * sizeof(int32_t), unsent.size()};
    std::ranges::copy(unsent, host_tables_.mapped() + region.srcOffset);
    vk.CmdCopyBuffer(commands_[0], host_tables_.all().buffer, tables_.all().buffer, 1, &region);
    sent_numbers_ = numbers_.size();
  }
  barrier(commands_[1], VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  for (VkCommandBuffer commands : commands_) device_.check(vk.EndCommandBuffer(commands), "record a step");
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .commandBufferCount = static_cast<uint32_t>(commands_.size()),
                          .pCommandBuffers = commands_.data()};
  device_.check(vk.QueueSubmit(device_.queue, 1, &info, fence_.handle), "start a step");
  ++counters.submissions;
  device_.wait_for(fence_.handle);
  device_.check(vk.ResetCommandPool(device_.handle, pool_.handle, 0), "finish a step");
}

}  // namespace caravan::vulkan
