#include "vulkan/resources.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "base/size.h"
#include "quant/codebooks.h"

namespace caravan::vulkan {
namespace {

// A fragmented heap may have no larger hole.
constexpr uint64_t kMostPieceBytes = uint64_t{512} << 20;
// Less than this is not worth a thread.
constexpr uint64_t kThreadBytes = uint64_t{128} << 10;
// As in delta_states.comp.
constexpr uint32_t kTileColumns = 16;

// So that a tile's loads start on a line of the GPU's cache, and a head's pages where a binding may.
uint32_t aligned_floats(uint32_t floats) {
  constexpr uint32_t kAlignment = kBindingAlignment / sizeof(float);
  return parts_of(floats, kAlignment) * kAlignment;
}

}  // namespace

GpuMatrix::GpuMatrix(Recorder& recorder, const MatrixShape& matrix_shape, const RowReader& read, int threads)
    : Matrix(matrix_shape),
      packing(shape.type, shape.columns),
      member_panels(parts_of(shape.rows, kPanelRows)),
      recorder_(recorder),
      threads_(threads),
      pieces_(cut(kMostPieceBytes)) {
  for (MatrixPiece& piece : pieces_) {
    piece.view = memory_.emplace_back(recorder.allocator, piece.view.bytes).view();
    send(piece, read);
  }
}

GpuMatrix::GpuMatrix(Recorder& recorder, const MatrixShape& matrix_shape, RowReader read, int threads, Scratch& window)
    : Matrix(matrix_shape),
      packing(shape.type, shape.columns),
      member_panels(parts_of(shape.rows, kPanelRows)),
      recorder_(recorder),
      threads_(threads),
      pieces_(cut(recorder.upload_bytes)),
      read_(std::move(read)),
      window_(&window) {}

size_t GpuMatrix::bytes(const MatrixShape& matrix_shape) {
  return Packing(matrix_shape.type, matrix_shape.columns).panel_bytes * parts_of(matrix_shape.rows, kPanelRows) *
         matrix_shape.members;
}

std::vector<MatrixPiece> GpuMatrix::cut(uint64_t most_bytes) const {
  if (packing.panel_bytes > std::min(recorder_.upload_bytes, recorder_.limits.binding_bytes)) {
    recorder_.allocator.device.refuse(fmt::format("cannot hold a matrix with rows of {} values", shape.columns));
  }
  const uint64_t panels = uint64_t{member_panels} * shape.members;
  const uint64_t step = std::min(most_bytes, recorder_.limits.binding_bytes) / std::max<size_t>(packing.panel_bytes, 1);
  std::vector<MatrixPiece> pieces;
  for (uint64_t first = 0; first < panels; first += step) {
    const uint64_t end = std::min(panels, first + step);
    pieces.push_back(
        {static_cast<uint32_t>(first), static_cast<uint32_t>(end), {.bytes = (end - first) * packing.panel_bytes}});
  }
  return pieces;
}

void GpuMatrix::send(const MatrixPiece& piece, const RowReader& read) const {
  const size_t panel_bytes = packing.panel_bytes;
  const size_t stride = row_bytes(shape.type, shape.columns);
  for (uint64_t sent = 0; sent < piece.view.bytes;) {
    const uint64_t count = std::min(piece.view.bytes - sent, recorder_.upload_bytes) / panel_bytes;
    std::byte* const out = recorder_.upload(piece.view.part(sent, count * panel_bytes)).data();
    const uint64_t shares = std::clamp<uint64_t>(count * panel_bytes / kThreadBytes, 1, threads_);
    const auto pack_share = [&](uint64_t share) {
      std::vector<std::byte> rows(stride * kPanelRows);
      // Memory for uploads is slow unless it is written in order.
      std::vector<std::byte> packed(panel_bytes);
      for (uint64_t index = count * share / shares; index < count * (share + 1) / shares; ++index) {
        const uint64_t panel = piece.first_panel + sent / panel_bytes + index;
        const auto first_row = static_cast<int>(panel % member_panels * kPanelRows);
        const int present = std::min(kPanelRows, shape.rows - first_row);
        read(static_cast<int>(panel / member_panels), first_row, std::span(rows).first(present * stride));
        packing.pack_panel(rows.data(), present, packed.data());
        std::ranges::copy(packed, out + index * panel_bytes);
      }
    };
    std::vector<std::future<void>> others;
    for (uint64_t share = 1; share < shares; ++share)
      others.push_back(std::async(std::launch::async, pack_share, share));
    pack_share(0);
    for (std::future<void>& other : others) other.get();
    sent += count * panel_bytes;
  }
}

void GpuMatrix::for_pieces(const std::function<void(const MatrixPiece&)>& use) const {
  for (MatrixPiece piece : pieces_) {
    if (window_ != nullptr) {
      piece.view = window_->reserve(piece.view.bytes);
      send(piece, read_);
    }
    use(piece);
  }
}

Kernel GpuMatrix::kernel(Shader shader, uint32_t team_slots) const {
  return {shader, {static_cast<uint32_t>(shape.type), packing.wide, packing.narrow, packing.scale_bytes, team_slots}};
}

std::array<int8_t, 16> GpuMatrix::codebook() const {
  return std::to_array(shape.type == WeightType::mxfp4 ? kMxfp4Values : kIq4Values);
}

StatePage::StatePage(const CacheShape& shape)
    : channels(2 * shape.head_size + shape.delta.group * shape.delta.value_size),
      key_groups(parts_of(shape.head_size, 32)),
      tiles(shape.delta.group * parts_of(shape.delta.value_size, kTileColumns)),
      tile_floats(aligned_floats((key_groups * 32 + kChunkTokens) * kTileColumns + kChunkTokens)),
      first_tile(aligned_floats((shape.delta.taps - 1 + kChunkTokens) * channels + kChunkTokens * shape.head_size)),
      floats(first_tile + tiles * tile_floats) {}

GpuCache::GpuCache(Allocator& allocator, const CacheShape& cache_shape, int page_count)
    : shape(cache_shape), pages(page_count), head_bytes_(head_page_bytes(shape) * pages) {
  const uint64_t limit = allocator.device.gpu.limits.binding_bytes;
  if (head_bytes_ > limit) {
    allocator.device.refuse(
        fmt::format("lets a shader see {} of a buffer, and one head's cache is {}. Try a smaller --context",
                    format_size(limit), format_size(head_bytes_)));
  }
  piece_heads_ = std::max<uint64_t>(1, std::min(limit, kMostPieceBytes) / std::max<uint64_t>(head_bytes_, 1));
  for (uint32_t first = 0; first < static_cast<uint32_t>(shape.kv_heads); first += piece_heads_) {
    memory_.emplace_back(allocator, std::min(piece_heads_, shape.kv_heads - first) * head_bytes_);
  }
}

uint32_t GpuCache::quads_of(const CacheShape& cache_shape) {
  return cache_shape.type == KvType::f16 ? parts_of(cache_shape.head_size, 4) : parts_of(cache_shape.head_size, 32) * 8;
}

size_t GpuCache::head_page_bytes(const CacheShape& cache_shape) {
  if (cache_shape.is_recurrent()) return StatePage(cache_shape).floats * sizeof(float);
  const size_t quads = quads_of(cache_shape);
  return size_t{2} * kPageTokens * sizeof(uint32_t) * (cache_shape.type == KvType::f16 ? 2 * quads : quads + quads / 8);
}

std::pair<View, uint32_t> GpuCache::heads_from(uint32_t first_head, uint32_t most) const {
  const uint32_t within = first_head % piece_heads_;
  const uint32_t count = std::min({most, piece_heads_ - within, shape.kv_heads - first_head});
  return {memory_[first_head / piece_heads_].view().part(within * head_bytes_, count * head_bytes_), count};
}

Kernel GpuCache::kernel(Shader shader, uint32_t queries, uint32_t shared_queries) const {
  return {shader, {shape.type == KvType::q8_0, quads_of(shape), queries, shared_queries}};
}

}  // namespace caravan::vulkan
