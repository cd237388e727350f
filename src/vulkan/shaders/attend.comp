#version 450
// Scores, softmax and values for one tile of queries over one span of keys. The scores never leave shared memory, and
// what a query gets does not depend on its tile.

#define THREADS 128
#include "common.glsl"
#include "attention.glsl"

// How many queries share each load of a value.
layout(constant_id = 3) const uint kShared = 1;

WRITES(4, vec4, partials);

shared vec4 tile_queries[kQueries * kQuads];
shared float weights[kQueries * kSpan];
shared int highest[kQueries];

// Floats order as these integers do, which lets subgroups of any size meet in one atomic maximum.
int ordered(int bits) { return bits < 0 ? bits ^ 0x7FFFFFFF : bits; }
float highest_of(uint query) { return intBitsToFloat(ordered(highest[query])); }

// A thread takes a key.
void weigh_keys(Tile tile, uint kv_head, uint position) {
  precise float scores[kQueries];
  UNROLL for (uint query = 0; query < kQueries; ++query) scores[query] = 0;
  if (position >= first_key(tile) && position < end_key(tile)) {
    const uint start = page_side(tile, kv_head, position, kKeys);
    for (uint quad = 0; quad < kQuads; ++quad) {
      const vec4 key = cached(start, kKeys, position % kPageTokens, quad);
      UNROLL for (uint query = 0; query < kQueries; ++query) {
        scores[query] = with_quad(scores[query], tile_queries[query * kQuads + quad], key);
      }
    }
  }
  UNROLL for (uint query = 0; query < kQueries; ++query) {
    const uint own = position_of(tile, query);
    const bool sees = query < tile.count && position < end_seen(tile, own) && position >= first_seen(own);
    scores[query] = sees ? capped(scores[query] * scale, cap) : kLowest;
    const float most = subgroupMax(scores[query]);
    if (subgroupElect()) atomicMax(highest[query], ordered(floatBitsToInt(most)));
  }
  barrier();
  UNROLL for (uint query = 0; query < kQueries; ++query) {
    precise float weight = scores[query] == kLowest ? 0 : exp(scores[query] - highest_of(query));
    weights[query * kSpan + THREAD] = weight;
  }
}

// A thread takes a quad of kShared queries, through the keys in order.
void add_values(Tile tile, uint kv_head, uint span_start, uint first_query, uint quad) {
  precise vec4 sums[kShared];
  precise float totals[kShared];
  UNROLL for (uint own = 0; own < kShared; ++own) {
    sums[own] = vec4(0);
    totals[own] = 0;
  }
  const uint first = max(first_key(tile), span_start);
  const uint end = min(end_key(tile), span_start + kSpan);
  for (uint block = first / kLoadsAtOnce * kLoadsAtOnce; block < end; block += kLoadsAtOnce) {
    const uint start = page_side(tile, kv_head, block, kValues);
    // A slot outside the tile's keys may hold anything. Its weight is zero, so a neighbour stands in.
    vec4 values[kLoadsAtOnce];
    UNROLL for (uint index = 0; index < kLoadsAtOnce; ++index) {
      values[index] = cached(start, kValues, clamp(block + index, first, end - 1) % kPageTokens, quad);
    }
    UNROLL for (uint own = 0; own < kShared; ++own) {
      UNROLL for (uint index = 0; index < kLoadsAtOnce; ++index) {
        const float weight = weights[(first_query + own) * kSpan + block + index - span_start];
        sums[own] = fma(vec4(weight), values[index], sums[own]);
        totals[own] += weight;
      }
    }
  }
  UNROLL for (uint own = 0; own < kShared; ++own) {
    const uint start = partial_start(tile, WORKGROUP.x, WORKGROUP.z, first_query + own);
    partials[start + quad] = sums[own];
    if (quad == 0) partials[start + kQuads] = vec4(highest_of(first_query + own), totals[own], 0, 0);
  }
}

void main() {
  const Tile tile = tile_at(WORKGROUP.y);
  const uint kv_head = first_kv_head + WORKGROUP.z;
  const uint span_start = (first_key(tile) / kSpan + WORKGROUP.x) * kSpan;
  if (span_start >= end_key(tile)) return;

  for (uint item = THREAD; item < kQueries * kQuads; item += THREADS) {
    const uint head = head_of(tile, kv_head, item / kQuads);
    tile_queries[item] = head < heads ? query_quad(head_start(tile, item / kQuads, head), item % kQuads) : vec4(0);
  }
  if (THREAD < kQueries) highest[THREAD] = ordered(floatBitsToInt(kLowest));
  barrier();
  weigh_keys(tile, kv_head, span_start + THREAD);
  barrier();
  for (uint item = THREAD; item / kQuads * kShared < tile.count; item += THREADS) {
    add_values(tile, kv_head, span_start, item / kQuads * kShared, item % kQuads);
  }
}
