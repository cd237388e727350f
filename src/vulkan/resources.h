#pragma once

#include <deque>
#include <functional>

#include "compute/backend.h"
#include "vulkan/packing.h"
#include "vulkan/recorder.h"

namespace caravan::vulkan {

struct GpuBuffer final : Buffer {
  GpuBuffer(Allocator& allocator, size_t floats) : memory(allocator, floats * sizeof(float)) {}
  Memory memory;
};

// Empty for a null buffer.
inline View view_of(const Buffer* buffer) {
  return buffer == nullptr ? View() : static_cast<const GpuBuffer*>(buffer)->memory.view();
}

// Consecutive panels that one binding can hold. A stack's panels are counted through all its members.
struct MatrixPiece {
  uint32_t first_panel = 0;
  uint32_t end_panel = 0;
  View view;
};

class GpuMatrix final : public Matrix {
 public:
  // Reads and sends all the weights now, on `threads` threads.
  GpuMatrix(Recorder& recorder, const MatrixShape& matrix_shape, const RowReader& read, int threads);
  // Sends them at each use, a piece at a time, through `window`.
  GpuMatrix(Recorder& recorder, const MatrixShape& matrix_shape, RowReader read, int threads, Scratch& window);

  static size_t bytes(const MatrixShape& matrix_shape);

  void for_pieces(const std::function<void(const MatrixPiece&)>& use) const;
  Kernel kernel(Shader shader, uint32_t team_slots = 0) const;
  // What IQ4's and MXFP4's sixteen codes stand for.
  std::array<int8_t, 16> codebook() const;
  // Empty unless it is streamed.
  const RowReader& reader() const { return read_; }

  const Packing packing;
  const uint32_t member_panels;

 private:
  std::vector<MatrixPiece> cut(uint64_t most_bytes) const;
  void send(const MatrixPiece& piece, const RowReader& read) const;

  Recorder& recorder_;
  int threads_;
  std::vector<MatrixPiece> pieces_;
  std::deque<Memory> memory_;
  RowReader read_;
  Scratch* window_ = nullptr;
};

// One key head's part of a recurrent page, in floats. shaders/delta.glsl has the layout.
struct StatePage {
  explicit StatePage(const CacheShape& shape);

  uint32_t channels;    // a token's query, key and values
  uint32_t key_groups;  // of 32 values
  uint32_t tiles;
  uint32_t tile_floats;
  uint32_t first_tile;
  uint32_t floats;
};

// shaders/pages.glsl has the layout of keys and values. Each head's pages lie together, so a cache too large for a
// binding is cut by heads.
class GpuCache final : public Cache {
 public:
  GpuCache(Allocator& allocator, const CacheShape& cache_shape, int page_count);

  static uint32_t quads_of(const CacheShape& cache_shape);
  // Of one head's keys and values, or of one key head's states.
  static size_t head_page_bytes(const CacheShape& cache_shape);

  // From `first_head`, as many heads as lie in one buffer, up to `most`.
  std::pair<View, uint32_t> heads_from(uint32_t first_head, uint32_t most) const;
  Kernel kernel(Shader shader, uint32_t queries = 0, uint32_t shared_queries = 0) const;

  const CacheShape shape;
  const uint32_t pages;

 private:
  uint64_t head_bytes_;
  uint32_t piece_heads_;
  std::deque<Memory> memory_;
};

}  // namespace caravan::vulkan
