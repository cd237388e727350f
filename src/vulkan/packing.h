#pragma once

// How weights lie on the device. Sixteen rows make a panel, and a row is cut into groups of 32 quantized values or 8
// floats. A panel is four planes, in each of which the sixteen rows' parts of a group lie side by side:
//   wide     [group][wide][row] of 16 bytes: floats, bytes, or the low four bits of values i and 16 + i in byte i
//   narrow   [group][narrow][row] of 4 bytes: the next two bits of each half of the group, and then one top bit
//   scales   [group][row] of `scale_bytes`
//   blocks   [group / 8][row] of two halves, for types with blocks of 256
// In a narrow word, byte i holds the bits of values i, i + 4, i + 8 and so on. No value is rounded again.

#include <cstddef>
#include <cstdint>

#include "quant/types.h"

namespace caravan::vulkan {

inline constexpr int kPanelRows = 16;

struct Packing {
  Packing(WeightType weight_type, int row_values);

  // `rows` holds `count` rows in the file's layout. The panel's other rows are zeros.
  void pack_panel(const std::byte* rows, int count, std::byte* panel) const;

  WeightType type;
  int columns;
  uint32_t groups = 0;
  uint32_t wide = 0;
  uint32_t narrow = 0;
  uint32_t scale_bytes = 0;
  size_t panel_bytes = 0;
};

}  // namespace caravan::vulkan
