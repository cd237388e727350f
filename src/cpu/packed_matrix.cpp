#include "cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "quant/decode.h"

namespace caravan::cpu {
namespace {

// Bytes [words_begin, words_end) of a block are four-byte fields; the others are `narrow` bytes wide.
struct BlockLayout {
  int bytes;
  int words_begin;
  int words_end;
  int narrow = 2;
  bool starts_with_fifth_bits = false;
};

BlockLayout layout_of(WeightType type) {
  using enum WeightType;
  const int bytes = static_cast<int>(row_bytes(type, std::max(kGroupValues, type_info(type).block_values)));
  switch (type) {
    case f32: return {bytes, 0, bytes};
    case f16:
    case bf16: return {bytes, 0, 0};
    case q8_0:
    case q4_0:
    case iq4_nl: return {bytes, 2, bytes};
    case q5_0: return {bytes, 2, bytes, 2, true};
    case q5_1: return {bytes, 4, bytes, 2, true};
    case q2_k: return {bytes, 0, bytes - 4};
    case q3_k:
    case q6_k: return {bytes, 0, bytes - 2};
    case mxfp4: return {bytes, 1, bytes, 1};
    default: return {bytes, 4, bytes};
  }
}

size_t padded_row_bytes(const MatrixShape& shape) {
  return row_bytes(shape.type, static_cast<int64_t>(groups_in(shape.columns)) * kGroupValues);
}

// Q5's fifth bits move from 4 * word + byte to 8 * byte + word, where one shift and one mask reach a word's four.
// Each step exchanges the bits under a mask with those a distance above.
template <bool kForward>
void reorder_fifth_bits(std::byte* field) {
  constexpr std::pair<int, uint32_t> kSteps[] = {{1, 0x22222222}, {3, 0x0A0A0A0A}, {6, 0x00CC00CC}, {12, 0x0000F0F0}};
  uint32_t bits = 0;
  std::memcpy(&bits, field, sizeof bits);
#pragma GCC unroll 4
  for (int step = 0; step < 4; ++step) {
    const auto [distance, mask] = kSteps[kForward ? step : 3 - step];
    const uint32_t differing = (bits >> distance ^ bits) & mask;
    bits ^= differing | differing << distance;
  }
  std::memcpy(field, &bits, sizeof bits);
}

template <int kWidth>
void pack_fields(const std::byte* rows, size_t stride, int begin, int end, std::byte* block) {
  for (int offset = begin; offset < end; offset += kWidth) {
#pragma GCC unroll 8
    for (int row = 0; row < kPanelRows; ++row) {
      std::memcpy(block + offset * kPanelRows + row * kWidth, rows + row * stride + offset, kWidth);
    }
  }
}

// Four words of every row, as 4 x 4 transposes.
void pack_four_words(const std::byte* rows, size_t stride, std::byte* out) {
  using Words = uint32_t __attribute__((vector_size(16)));
  for (int row = 0; row < kPanelRows; row += 4) {
    const auto load = [&](int index) {
      Words words;
      std::memcpy(&words, rows + (row + index) * stride, sizeof words);
      return words;
    };
    const auto store = [&](int word, Words words) {
      std::memcpy(out + (word * kPanelRows + row) * 4, &words, sizeof words);
    };
    const Words low01 = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5);
    const Words low23 = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5);
    const Words high01 = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7);
    const Words high23 = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
    store(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
    store(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
    store(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
    store(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
  }
}

void pack_block(const BlockLayout& layout, const std::byte* rows, size_t stride, std::byte* block) {
  (layout.narrow == 1 ? pack_fields<1> : pack_fields<2>)(rows, stride, 0, layout.words_begin, block);
  int offset = layout.words_begin;
  for (; offset + 16 <= layout.words_end; offset += 16) {
    pack_four_words(rows + offset, stride, block + offset * kPanelRows);
  }
  pack_fields<4>(rows, stride, offset, layout.words_end, block);
  pack_fields<2>(rows, stride, layout.words_end, layout.bytes, block);
  if (!layout.starts_with_fifth_bits) return;
  for (int row = 0; row < kPanelRows; ++row)
    reorder_fifth_bits<true>(block + layout.words_begin * kPanelRows + row * 4);
}

void unpack_block(const BlockLayout& layout, const std::byte* block, int row, std::byte* out) {
  for (int offset = 0; offset < layout.bytes;) {
    const int width = offset >= layout.words_begin && offset < layout.words_end ? 4 : layout.narrow;
    std::memcpy(out + offset, block + offset * kPanelRows + row * width, width);
    offset += width;
  }
  if (layout.starts_with_fifth_bits) reorder_fifth_bits<false>(out + layout.words_begin);
}

}  // namespace

size_t PackedMatrix::bytes(const MatrixShape& matrix_shape) {
  const size_t panels = (matrix_shape.rows + kPanelRows - 1) / kPanelRows;
  return padded_row_bytes(matrix_shape) * kPanelRows * panels * matrix_shape.members;
}

size_t PackedMatrix::streaming_bytes(const MatrixShape& matrix_shape) {
  return 2 * padded_row_bytes(matrix_shape) * kPanelRows;
}

PackedMatrix::PackedMatrix(const MatrixShape& matrix_shape, const RowReader& read, ThreadPool& pool, PageArena& arena)
    : Matrix(matrix_shape), panel_bytes_(padded_row_bytes(shape) * kPanelRows), memory_(arena.take(bytes(shape))) {
  if (panel_bytes_ == 0) return;
  pool.run(panels() * shape.members, 1, [&](int begin, int end, int /*thread*/) {
    std::vector<std::byte> rows(panel_bytes_);
    for (int index = begin; index < end; ++index) {
      pack_panel(read, index / panels(), index % panels(), rows.data(), memory_ + index * panel_bytes_);
    }
  });
}

PackedMatrix::PackedMatrix(const MatrixShape& matrix_shape, RowReader read)
    : Matrix(matrix_shape), panel_bytes_(padded_row_bytes(shape) * kPanelRows), read_(std::move(read)) {}

void PackedMatrix::pack_panel(const RowReader& read, int member, int index, std::byte* rows, std::byte* out) const {
  const BlockLayout layout = layout_of(shape.type);
  const size_t dense = row_bytes(shape.type, shape.columns);
  const size_t padded = padded_row_bytes(shape);
  const int present = std::min(kPanelRows, shape.rows - index * kPanelRows);
  read(member, index * kPanelRows, {rows, present * dense});
  std::memset(rows + present * padded, 0, (kPanelRows - present) * padded);
  for (int row = present - 1; row >= 0 && dense != padded; --row) {
    std::memmove(&rows[row * padded], &rows[row * dense], dense);
    std::memset(&rows[row * padded + dense], 0, padded - dense);
  }
  for (size_t offset = 0; offset < padded; offset += layout.bytes) {
    pack_block(layout, &rows[offset], padded, out + offset * kPanelRows);
  }
}

const std::byte* PackedMatrix::fetch_panel(int member, int index, Pages& scratch) const {
  if (!read_ || panel_bytes_ == 0) return panel(member, index);
  scratch.reserve(streaming_bytes(shape));
  pack_panel(read_, member, index, scratch.data() + panel_bytes_, scratch.data());
  return scratch.data();
}

void PackedMatrix::decode_row(int row, std::span<float> values) const {
  std::vector<std::byte> blocks(padded_row_bytes(shape));
  if (read_) {
    read_(0, row, {blocks.data(), row_bytes(shape.type, shape.columns)});
  } else {
    const BlockLayout layout = layout_of(shape.type);
    for (size_t offset = 0; offset < blocks.size(); offset += layout.bytes) {
      unpack_block(layout, panel(0, row / kPanelRows) + offset * kPanelRows, row % kPanelRows, &blocks[offset]);
    }
  }
  decode(shape.type, blocks.data(), values);
}

}  // namespace caravan::cpu
