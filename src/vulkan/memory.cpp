#include "vulkan/memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>

#include "base/size.h"

namespace caravan::vulkan {
namespace {

// A shared block is this share of all that was taken before it, which bounds what the last one leaves unused.
constexpr uint64_t kBlockShare = 64;
constexpr uint64_t kLeastBlockBytes = uint64_t{256} << 10;

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

// The types to try, best first, and one for each heap. A card never spills into the machine's memory: that would be
// silently slow.
std::vector<uint32_t> types_for(const Device& device, uint32_t allowed, Residence residence) {
  std::vector<VkMemoryPropertyFlags> wishes{kVisible};
  if (residence == Residence::download) wishes = {kVisible | kCached, kVisible};
  if (residence == Residence::device) wishes = {kLocal};
  if (residence == Residence::device && device.gpu.shares_memory) wishes.push_back(0);
  std::vector<uint32_t> types;
  uint32_t heaps = 0;
  for (const VkMemoryPropertyFlags wish : wishes) {
    // Drivers list the types with the fewest other properties first.
    for (uint32_t index = 0; index < device.memory.memoryTypeCount; ++index) {
      const VkMemoryType& type = device.memory.memoryTypes[index];
      if ((allowed >> index & 1) == 0 || (type.propertyFlags & wish) != wish) continue;
      if ((heaps >> type.heapIndex & 1) == 0) types.push_back(index);
      heaps |= 1U << type.heapIndex;
    }
  }
  return types;
}

}  // namespace

View View::part(uint64_t start, uint64_t count) const {
  assert(start + count <= bytes);
  return {buffer, offset + start, count};
}

std::shared_ptr<Allocator::Block> Allocator::allocate(uint64_t bytes, uint32_t allowed_types, Residence residence) {
  const std::string action = fmt::format("allocate {} after {}", format_size(bytes), format_size(taken_bytes_));
  auto block = std::make_shared<Block>(device);
  block->bytes = bytes;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const uint32_t type : types_for(device, allowed_types, residence)) {
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, bytes, type};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    result = device.vk.AllocateMemory(device.handle, &info, nullptr, &memory);
    if (result != VK_SUCCESS) continue;
    block->memory.handle = memory;
    break;
  }
  device.check(result, action);
  ++allocations_;
  if (residence != Residence::device) {
    void* address = nullptr;
    device.check(device.vk.MapMemory(device.handle, block->memory.handle, 0, VK_WHOLE_SIZE, 0, &address), action);
    block->mapped = static_cast<std::byte*>(address);
  }
  return block;
}

std::pair<std::shared_ptr<Allocator::Block>, uint64_t> Allocator::take(const VkMemoryRequirements& needs,
                                                                       Residence residence) {
  if (residence != Residence::device) return {allocate(needs.size, needs.memoryTypeBits, residence), 0};
  // Every buffer has the same uses, and so allows the same types.
  std::erase_if(shared_blocks_, [](const auto& block) { return block.expired(); });
  const auto start_in = [&](const Block& block) {
    return (block.used + needs.alignment - 1) / needs.alignment * needs.alignment;
  };
  const auto roomy = std::ranges::find_if(shared_blocks_, [&](const auto& held) {
    const std::shared_ptr<Block> block = held.lock();
    return start_in(*block) + needs.size <= block->bytes;
  });
  std::shared_ptr<Block> block = roomy == shared_blocks_.end() ? nullptr : roomy->lock();
  if (!block) {
    const uint64_t usual =
        std::min(std::max(taken_bytes_ / kBlockShare, kLeastBlockBytes), device.gpu.limits.buffer_bytes);
    const bool shares = needs.size <= usual / 4;
    block = allocate(shares ? usual : needs.size, needs.memoryTypeBits, residence);
    if (shares) shared_blocks_.push_back(block);
  }
  const uint64_t start = start_in(*block);
  block->used = start + needs.size;
  taken_bytes_ += needs.size;
  return {block, start};
}

Memory::Memory(Allocator& allocator, uint64_t bytes, Residence residence)
    : allocator_(allocator), bytes_(bytes), buffer_(allocator.device) {
  Device& device = allocator.device;
  device.check_alive();
  if (bytes == 0) return;
  if (bytes > device.gpu.limits.buffer_bytes) {
    device.refuse(fmt::format("allows buffers of {}, and one of {} is needed",
                              format_size(device.gpu.limits.buffer_bytes), format_size(bytes)));
  }
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = bytes,
                                .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  device.check(device.vk.CreateBuffer(device.handle, &info, nullptr, &buffer_.handle), "make a buffer");
  VkMemoryRequirements needs{};
  device.vk.GetBufferMemoryRequirements(device.handle, buffer_.handle, &needs);
  uint64_t offset = 0;
  std::tie(block_, offset) = allocator.take(needs, residence);
  device.check(device.vk.BindBufferMemory(device.handle, buffer_.handle, block_->memory.handle, offset),
               "make a buffer");
}

Memory::~Memory() {
  if (allocator_.before_release) allocator_.before_release();
}

View Scratch::reserve(uint64_t bytes) {
  if (bytes > all().bytes) {
    memory_.reset();
    memory_ = std::make_unique<Memory>(allocator_, bytes, residence_);
  }
  return all().part(0, bytes);
}

}  // namespace caravan::vulkan
