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
// The members of a stack follow one another.
class PackedMatrix final : public Matrix {
 public:
  PackedMatrix(const MatrixShape& matrix_shape, const RowReader& read, ThreadPool& pool, PageArena& arena);
  // Holds no weights, and reads and packs each panel when it is used.
  PackedMatrix(const MatrixShape& matrix_shape, RowReader read);

  static size_t bytes(const MatrixShape& matrix_shape);
  // What each thread needs to use a matrix that is read at each use.
  static size_t streaming_bytes(const MatrixShape& matrix_shape);

  int panels() const { return (shape.rows + kPanelRows - 1) / kPanelRows; }  // of one member
  // Null if the matrix is not in memory.
  const std::byte* panel(int member, int index) const {
    return memory_ == nullptr ? nullptr : memory_ + (static_cast<size_t>(member) * panels() + index) * panel_bytes_;
  }
  // The same, but one that is not in memory is read into `scratch`.
  const std::byte* fetch_panel(int member, int index, Pages& scratch) const;
  void decode_row(int row, std::span<float> values) const;

 private:
  // `rows` has room for a panel.
  void pack_panel(const RowReader& read, int member, int index, std::byte* rows, std::byte* out) const;

  size_t panel_bytes_;
  std::byte* memory_ = nullptr;  // the arena's
  RowReader read_;               // only where there is no memory
};

}  // namespace caravan::cpu
