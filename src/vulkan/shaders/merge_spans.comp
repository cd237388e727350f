#version 450
// Joins what attend.comp found in each span, in order. A thread takes a quad of one query.

#define THREADS 64
#include "common.glsl"
#include "tiles.glsl"

READS(0, float, sinks);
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
  const uint last = (end_seen(tile, position) - 1) / kSpan - skipped;
  const float sink = has_sinks != 0 ? sinks[head] : kLowest;
  float highest = sink;
  for (uint block = first; block <= last; block += kLoadsAtOnce) {
    UNROLL for (uint index = 0; index < kLoadsAtOnce; ++index) {
      highest = max(highest, partials[partial_start(tile, min(block + index, last), WORKGROUP.z, query) + kQuads].x);
    }
  }
  precise vec4 sum = vec4(0);
  precise float total = has_sinks != 0 ? exp(sink - highest) : 0;
  for (uint block = first; block <= last; block += kLoadsAtOnce) {
    vec4 values[kLoadsAtOnce];
    vec2 summaries[kLoadsAtOnce];
    UNROLL for (uint index = 0; index < kLoadsAtOnce; ++index) {
      const uint start = partial_start(tile, min(block + index, last), WORKGROUP.z, query);
      values[index] = partials[start + quad];
      summaries[index] = partials[start + kQuads].xy;
    }
    UNROLL for (uint index = 0; index < kLoadsAtOnce; ++index) {
      const float weight = block + index <= last ? exp(summaries[index].x - highest) : 0;
      sum = fma(vec4(weight), values[index], sum);
      total = fma(weight, summaries[index].y, total);
    }
  }
  sum /= total;
  UNROLL for (uint part = 0; part < 4; ++part) {
    if (4 * quad + part < size) outputs[head_start(tile, query, head) + 4 * quad + part] = sum[part];
  }
}
