#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "cpu/kernels.h"

namespace caravan::cpu {

// Rows of activations, encoded for one weight type. Does not own its memory.
struct Activations {
  ActivationFormat format{};
  int rows = 0;
  int groups = 0;
  std::byte* memory = nullptr;

  // The last tile takes the room of a whole one.
  size_t bytes() const {
    return static_cast<size_t>((rows + format.tile_tokens - 1) / format.tile_tokens) * groups * group_stride();
  }
  size_t group_stride() const { return static_cast<size_t>(std::min(rows, format.tile_tokens)) * format.group_bytes; }
  std::byte* at(int row, int group) const {
    const int in_tile = row % format.tile_tokens;
    return memory + (static_cast<size_t>(row - in_tile) * groups + in_tile) * format.group_bytes +
           group * group_stride();
  }

  // `values` is [row][kGroupValues].
  void encode_group(int group, const float* values) const {
    // A tile's tokens lie side by side within a group.
    for (int row = 0; row < rows; row += format.tile_tokens) {
      format.encode(values + row * kGroupValues, std::min(format.tile_tokens, rows - row), at(row, group),
                    format.group_bytes);
    }
  }

  void copy_row(int row, const Activations& source, int source_row) const {
    std::byte* to = at(row, 0);
    const std::byte* from = source.at(source_row, 0);
    for (int group = 0; group < groups; ++group) {
      std::memcpy(to + group * group_stride(), from + group * source.group_stride(), format.group_bytes);
    }
  }
};

}  // namespace caravan::cpu
