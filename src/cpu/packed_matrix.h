#pragma once

#include <cstddef>
#include <span>

#include "base/page_arena.h"
#include "compute/backend.h"
#include "cpu/kernels.h"
#include "cpu/thread_pool.h"

namespace caravan::cpu {

// Weights in panels of kPanelRows rows, so that a vector's lanes are output rows and a panel is one stream of bytes.
//
// A panel is a sequence of blocks, each holding the same block of all its rows, field by field: the field at byte
// `offset` of the file's block starts at kPanelRows * offset, one copy for each row. Fields are four bytes wide,
// except for the scales that are narrower in the file. Float types count 32 values as a block and each as a field.
// Missing rows and columns are zeros. Every instruction set and batch size reads this one layout.
class PackedMatrix final : public Matrix {
 public:
  PackedMatrix(const MatrixShape& matrix_shape, const RowReader& read, ThreadPool& pool, PageArena& arena);

  static size_t bytes(const MatrixShape& matrix_shape);

  int panels() const { return (shape.rows + kPanelRows - 1) / kPanelRows; }
  const std::byte* panel(int index) const { return memory_ + index * panel_bytes_; }
  void decode_row(int row, std::span<float> values) const;

 private:
  size_t panel_bytes_;
  std::byte* memory_;  // the arena's
};

}  // namespace caravan::cpu
