// What the shaders that read a cache share.

#include "tiles.glsl"

READS(0, uvec2, cache_pairs);
READS(1, uint, cache_words);
READS(2, float, queries);

vec4 query_quad(uint start, uint quad) {
  vec4 result = vec4(0);
  UNROLL for (uint part = 0; part < 4; ++part) {
    if (4 * quad + part < size) result[part] = queries[start + 4 * quad + part];
  }
  return result;
}

uint page_side(Tile tile, uint kv_head, uint position, uint side) {
  return side_start(kv_head, table[tile.pages + position / kPageTokens], side);
}

vec4 cached(uint start, uint side, uint slot, uint quad) {
  const uint index = quad_index(side, slot, quad);
  if (kQuantized == 0) {
    const uvec2 halves = cache_pairs[start / 2 + index];
    return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y));
  }
  precise vec4 result =
      bytes_to_floats(cache_words[start + index]) * uintBitsToFloat(cache_words[start + scale_index(slot, quad)]);
  return result;
}

float with_quad(float before, vec4 query, vec4 key) {
  precise float sum = fma(query.w, key.w, fma(query.z, key.z, fma(query.y, key.y, fma(query.x, key.x, before))));
  return sum;
}
