#pragma once

#include <array>
#include <exception>
#include <initializer_list>
#include <span>
#include <vector>

#include "vulkan/memory.h"
#include "vulkan/pipelines.h"
#include "vulkan/vulkan_backend.h"

namespace caravan::vulkan {

inline constexpr uint64_t kUploadBytes = uint64_t{8} << 20;
inline constexpr uint64_t kTableBytes = uint64_t{1} << 20;
// The multiply-adds of a submission: more than any decode step, and a second or two of a small integrated GPU.
inline constexpr uint64_t kMostWork = uint64_t{1} << 37;

constexpr uint32_t parts_of(uint64_t count, uint64_t part) { return static_cast<uint32_t>((count + part - 1) / part); }

struct Binding {
  View view;
  bool is_written = false;
};

inline Binding written(const View& view) { return {view, true}; }

// A box of workgroups.
struct Grid {
  std::array<uint32_t, 3> counts{};
  uint32_t first_x = 0;
};

// Records commands in order, with a barrier only where one depends on another, and submits them together. Nothing is in
// flight between calls.
class Recorder {
 public:
  Recorder(Allocator& memory, Pipelines& pipelines, uint64_t download_bytes);
  ~Recorder();

  // `constants` is the shader's CONSTANTS, field for field.
  template <class Constants>
  void dispatch(const Kernel& kernel, const Grid& grid, const Constants& constants,
                std::initializer_list<Binding> bindings) {
    static_assert(sizeof constants + 16 <= kConstantBytes);
    dispatch_bytes(kernel, grid, std::as_bytes(std::span(&constants, 1)), bindings);
  }
  void copy(const View& from, const View& to);
  void clear(const View& view);
  // Where to put the bytes, at most `upload_bytes`, before the next call.
  std::span<std::byte> upload(const View& to);
  // Numbers for shaders to read, good until the next table or download. A step sends equal tables once.
  View table(std::span<const int32_t> numbers);
  // Waits for everything. The copy is good until the next download.
  std::span<std::byte> download(const View& from);
  // Announces multiply-adds. Systems reset a GPU that is busy for too long, so a long step is submitted in parts.
  void charge(uint64_t work);
  void submit();

  Allocator& allocator;
  const GpuLimits& limits;
  const uint64_t upload_bytes;
  Counters counters;

 private:
  void dispatch_bytes(const Kernel& kernel, const Grid& grid, std::span<const std::byte> constants,
                      std::span<const Binding> bindings);
  VkCommandBuffer commands_for(std::span<const Binding> uses);
  void begin(VkCommandBuffer commands);
  void barrier(VkCommandBuffer commands, VkPipelineStageFlags stages, VkAccessFlags access);
  void send();

  Device& device_;
  Pipelines& pipelines_;
  Memory uploads_;
  Memory nothing_;  // stands in for an empty binding
  Scratch downloads_;
  Scratch host_tables_;
  Scratch tables_;
  Owned<VkFence, &Instance::DestroyFence> fence_;
  Owned<VkCommandPool, &Instance::DestroyCommandPool> pool_;
  std::array<VkCommandBuffer, 2> commands_{};  // the first sends the tables that the second came to need

  bool is_recording_ = false;
  std::exception_ptr failure_;   // recorded work was lost, so nothing later can be trusted
  std::vector<Binding> uses_;    // since the last barrier
  uint64_t uploaded_bytes_ = 0;  // of uploads_
  uint64_t work_ = 0;
  std::vector<int32_t> numbers_;  // every table
  std::vector<View> recent_tables_;
  size_t sent_numbers_ = 0;
};

}  // namespace caravan::vulkan
