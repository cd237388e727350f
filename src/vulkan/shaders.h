#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>

namespace caravan::vulkan {

// The files of shaders/. A name that ends in _dot needs integer dot products.
enum class Shader {
  add,
  attend,
  blend,
  delta_convolve,
  delta_factors,
  delta_finish,
  delta_states,
  delta_store,
  embed,
  encode,
  gate,
  keep_rows,
  merge_spans,
  normalize,
  product_rows,
  product_rows_dot,
  product_tiles,
  product_tiles_dot,
  rotate,
  route,
  scale,
  store,
  sweep,
  teams,
  weigh,
};

// A shader with its specialization constants, by their ids.
struct Kernel {
  Shader shader{};
  std::array<uint32_t, 5> constants{};

  auto operator<=>(const Kernel&) const = default;
};

// SPIR-V, in the order of Shader.
std::span<const std::span<const uint32_t>> shader_code();

}  // namespace caravan::vulkan
