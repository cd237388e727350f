// A cache is [head][page][keys, values]. A quad is four of a head's values: two words of halves, or one of bytes. Keys
// are [quad][token] and values [token][quad], so that both products of attention load neighbouring words. Bytes are
// followed by a float for each 8 quads, as [group][token]. The shader declares `pages` and `first_kv_head`.

#include "bytes.glsl"

layout(constant_id = 0) const uint kQuantized = 0;
layout(constant_id = 1) const uint kQuads = 1;

const uint kPageTokens = 64;
const uint kKeys = 0, kValues = 1;

// In words, from the start of what is bound.
uint side_start(uint kv_head, uint page, uint side) {
  const uint words = kPageTokens * (kQuantized != 0 ? kQuads + kQuads / 8 : 2 * kQuads);
  return (((kv_head - first_kv_head) * pages + page) * 2 + side) * words;
}

uint quad_index(uint side, uint slot, uint quad) {
  return side == kKeys ? quad * kPageTokens + slot : slot * kQuads + quad;
}

uint scale_index(uint slot, uint quad) { return (kQuads + quad / 8) * kPageTokens + slot; }
