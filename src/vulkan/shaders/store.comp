#version 450
// A workgroup stores one head of one row.

#define THREADS 64
#include "common.glsl"

CONSTANTS(uint pages; uint first_kv_head; uint kv_heads; uint size;);

#include "pages.glsl"

READS(0, float, keys);
READS(1, float, values);
READS(2, uint, places);  // for each token: its row, its page and its slot
WRITES(3, uint, cache);

vec4 quad_at(uint side, uint start, uint quad) {
  vec4 result = vec4(0);
  UNROLL for (uint part = 0; part < 4; ++part) {
    const uint index = 4 * quad + part;
    if (index < size) result[part] = side == kKeys ? keys[start + index] : values[start + index];
  }
  return result;
}

// The nearest finite halves. Packing alone may round towards zero.
vec4 as_halves(vec4 floats) {
  const uvec4 bits = floatBitsToUint(clamp(floats, -65504, 65504));
  return uintBitsToFloat(bits + 0xFFF + (bits >> 13 & 1) & ~0x1FFFu);
}

void main() {
  const uint kv_head = first_kv_head + WORKGROUP.x;
  const uint place = 3 * WORKGROUP.y;
  const uint source = (places[place] * kv_heads + kv_head) * size;
  const uint slot = places[place + 2];
  for (uint item = THREAD; item < 2 * kQuads; item += THREADS) {
    const uint side = item / kQuads;
    const uint quad = item % kQuads;
    const uint start = side_start(kv_head, places[place + 1], side);
    const uint index = quad_index(side, slot, quad);
    if (kQuantized == 0) {
      const vec4 halves = as_halves(quad_at(side, source, quad));
      cache[start + 2 * index] = packHalf2x16(halves.xy);
      cache[start + 2 * index + 1] = packHalf2x16(halves.zw);
    } else {
      uint most = 0;
      for (uint part = 0; part < 8; ++part) {
        most = max(most, largest_magnitude(quad_at(side, source, quad / 8 * 8 + part)));
      }
      // A half, as on the CPU, so that both round alike.
      const float scale = as_halves(vec4(uintBitsToFloat(most) / 127)).x;
      cache[start + index] = floats_to_bytes(quantized(quad_at(side, source, quad), scale));
      if (quad % 8 == 0) cache[start + scale_index(slot, quad)] = floatBitsToUint(scale);
    }
  }
}
