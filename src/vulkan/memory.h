#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "vulkan/device.h"

namespace caravan::vulkan {

// The most that any device asks of a binding's offset.
inline constexpr uint64_t kBindingAlignment = 256;

enum class Residence { device, upload, download };

// Bytes of a buffer. May be empty.
struct View {
  VkBuffer buffer = VK_NULL_HANDLE;
  uint64_t offset = 0;
  uint64_t bytes = 0;

  View part(uint64_t start, uint64_t count) const;
  View floats(uint64_t count) const { return part(0, count * sizeof(float)); }
  bool overlaps(const View& other) const {
    return buffer == other.buffer && offset < other.offset + other.bytes && other.offset < offset + bytes;
  }
};

// Hands out a device's memory. Drivers limit the count of allocations and round each up, so small buffers share them.
class Allocator {
 public:
  struct Block {
    explicit Block(Device& device) : memory(device) {}

    Owned<VkDeviceMemory, &Instance::FreeMemory> memory;
    uint64_t bytes = 0;
    uint64_t used = 0;
    std::byte* mapped = nullptr;
  };

  explicit Allocator(Device& owner) : device(owner) {}

  // Returns the block, which is freed with its last user, and the offset in it.
  std::pair<std::shared_ptr<Block>, uint64_t> take(const VkMemoryRequirements& needs, Residence residence);
  uint64_t allocations() const { return allocations_; }

  Device& device;
  // Called before a buffer goes, since recorded commands may name it.
  std::function<void()> before_release;

 private:
  std::shared_ptr<Block> allocate(uint64_t bytes, uint32_t allowed_types, Residence residence);

  std::vector<std::weak_ptr<Block>> shared_blocks_;
  uint64_t taken_bytes_ = 0;
  uint64_t allocations_ = 0;
};

// A buffer with memory behind it.
class Memory {
 public:
  Memory(Allocator& allocator, uint64_t bytes, Residence residence = Residence::device);
  ~Memory();

  View view() const { return {buffer_.handle, 0, bytes_}; }
  // Not for the device's own memory.
  std::byte* mapped() const { return block_->mapped; }

 private:
  Allocator& allocator_;
  uint64_t bytes_;
  std::shared_ptr<Allocator::Block> block_;
  Owned<VkBuffer, &Instance::DestroyBuffer> buffer_;
};

// Memory that is replaced by a larger one when need be, and then loses its contents.
class Scratch {
 public:
  explicit Scratch(Allocator& allocator, Residence residence = Residence::device)
      : allocator_(allocator), residence_(residence) {}

  View reserve(uint64_t bytes);
  View all() const { return memory_ ? memory_->view() : View(); }
  std::byte* mapped() const { return memory_ ? memory_->mapped() : nullptr; }

 private:
  Allocator& allocator_;
  Residence residence_;
  std::unique_ptr<Memory> memory_;
};

}  // namespace caravan::vulkan
