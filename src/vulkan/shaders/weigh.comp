#version 450
// One head's softmax for one token, written out whole. Here a tile is one token's group.

#define THREADS 128
#include "common.glsl"
#include "attention.glsl"
#include "reduce.glsl"

WRITES(4, float, weights);  // a thread reads back only what it wrote
WRITES(5, vec2, summaries);

shared vec4 query[kQuads];

void main() {
  const Tile tile = tile_at(WORKGROUP.y);
  const uint kv_head = first_kv_head + WORKGROUP.z;
  const uint head = head_of(tile, kv_head, WORKGROUP.x);
  if (head >= heads) return;
  for (uint quad = THREAD; quad < kQuads; quad += THREADS) {
    query[quad] = query_quad(head_start(tile, WORKGROUP.x, head), quad);
  }
  barrier();

  const uint first = first_key(tile);
  const uint end = end_key(tile);
  const uint paged_first = first / kPageTokens * kPageTokens;
  const uint paged = (end + kPageTokens - 1) / kPageTokens * kPageTokens - paged_first;
  const uint start = tile.first_result * heads + head * paged;

  float highest = kLowest;
  float strength = 0;
  for (uint index = THREAD; index < paged; index += THREADS) {
    const uint position = paged_first + index;
    float score = kLowest;
    if (position >= first && position < end) {
      const uint keys = page_side(tile, kv_head, position, kKeys);
      score = 0;
      for (uint quad = 0; quad < kQuads; ++quad) {
        score = with_quad(score, query[quad], cached(keys, kKeys, position % kPageTokens, quad));
      }
      score = capped(score * scale, cap);
      strength += abs(score);
    }
    highest = max(highest, score);
    weights[start + index] = score;
  }
  highest = workgroup_max(highest);

  float total = 0;
  float moment = 0;
  for (uint index = THREAD; index < paged; index += THREADS) {
    const float below = weights[start + index] - highest;
    const float weight = below < -100 ? 0 : exp(below);
    total += weight;
    moment += weight * below;
    weights[start + index] = weight;
  }
  total = workgroup_sum(total);
  const float entropy = log2(total) - workgroup_sum(moment) / total / log(2.0);
  strength = workgroup_sum(strength) / float(end - first);
  for (uint index = THREAD; index < paged; index += THREADS) weights[start + index] /= total;
  if (THREAD == 0) summaries[WORKGROUP.y * heads + head] = vec2(max(entropy, 0), strength);
}
