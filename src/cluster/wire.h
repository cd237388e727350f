#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace caravan {

// How partial sums travel. In q8_0, 32 values are a byte each with a 16-bit scale. The scale is a bfloat16, since
// activations outrun half precision at both ends. Every processor gives the same bits.
enum class Wire : uint8_t { q8_0, f32 };

inline constexpr size_t kWireBlock = 32;

size_t wire_bytes(Wire wire, size_t floats);
void to_wire(Wire wire, std::span<const float> values, std::byte* out);
// Adds to `sum`, or replaces it.
void from_wire(Wire wire, const std::byte* bytes, std::span<float> sum, bool adds);

}  // namespace caravan
