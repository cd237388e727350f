#version 450
// Joins what attend.comp found in each span, in order. A thread takes a quad of one query.

#define THREADS 64
#include "common.glsl"
#include "attention.glsl"

READS(4, vec4, partials);
WRITES(5, float, outputs);

void main() {
  const Tile tile = tile_at(WORKGROUP.y);
  const uint item = WORKGROUP.x * THREADS + THREAD;
  const uint query = item / kQuads;
  const uint quad = item % kQuads;
  const uint head = head_of(tile, first_kv_head + WORKGROUP.z, query);
  if (head >= heads) return;

  const uint position = position_of(tile, query);
  const uint skipped = first_key(tile) / kSpan;
  const uint first = first_seen(position) / kSpan - skipped;
  const uint last = position / kSpan - skipped;
  float highest = kLowest;
  for (uint span = first; span <= last; ++span) {
    highest = max(highest, partials[partial_start(tile, span, WORKGROUP.z, query) + kQuads].x);
  }
  precise vec4 sum = vec4(0);
  precise float total = 0;
  for (uint span = first; span <= last; ++span) {
    const uint start = partial_start(tile, span, WORKGROUP.z, query);
    const vec2 summary = partials[start + kQuads].xy;
    const float weight = exp(summary.x - highest);
    sum = fma(vec4(weight), partials[start + quad], sum);
    total = fma(weight, summary.y, total);
  }
  sum /= total;
  UNROLL for (uint part = 0; part < 4; ++part) {
    if (4 * quad + part < size) outputs[head_start(tile, query, head) + 4 * quad + part] = sum[part];
  }
}
