#version 450
// A workgroup takes kColumns of one value head's state through a run, token by token, and keeps them in registers. A
// thread has one column and an eighth of the keys' values.
//
// In a page, its tile is the state at the chunk's start as [value of a thread][thread], then each token's change as
// [slot][column], then each token's decay. Replaying those repeats the very operations that first made the state, so a
// run may start anywhere and get the same bits.

#define THREADS 128
#include "common.glsl"
#include "delta.glsl"

layout(constant_id = 0) const uint kOwn = 1;     // a thread's quads
layout(constant_id = 1) const uint kStaged = 1;  // tokens in shared memory, at most kParts

const uint kColumns = 16;
const uint kParts = THREADS / kColumns;
const uint kQuads = kOwn * kParts;
const uint kChanges = 4 * kOwn * THREADS;
const uint kDecays = kChanges + kChunkTokens * kColumns;

READS(1, float, mixed);
READS(2, vec2, factors);
WRITES(3, float, cache);
WRITES(4, float, outputs);

shared vec4 keys[kStaged * kQuads];
shared vec4 queries[kStaged * kQuads];
shared float values[kStaged * kColumns];  // in a replay, the changes
shared vec2 token_factors[kStaged];
shared float recalled[2 * THREADS];  // tokens take turns, so that each needs one barrier
shared float answers[kStaged * THREADS];

vec4 state[kOwn];  // glslc cannot make a global `precise`, so each new value is a local first

#define HEAD (first_head + WORKGROUP.y)
#define COLUMN (THREAD % kColumns)
#define PART (THREAD / kColumns)

uint tile_start(uint page) { return page_start(HEAD, page) + first_tile + WORKGROUP.x * tile_floats; }
uint quad_of(uint token, uint own) { return token * kQuads + own * kParts + PART; }

float sum_of(vec4 terms) {
  precise float sum = (terms.x + terms.y) + (terms.z + terms.w);
  return sum;
}

void decay(uint token) {
  UNROLL for (uint own = 0; own < kOwn; ++own) {
    precise vec4 faded = state[own] * token_factors[token].x;
    state[own] = faded;
  }
}

void change_by(uint token, float change) {
  UNROLL for (uint own = 0; own < kOwn; ++own) {
    precise vec4 changed = fma(keys[quad_of(token, own)], vec4(change), state[own]);
    state[own] = changed;
  }
}

void replay(uint page, uint first_slot, uint count) {
  const uint tile = tile_start(page);
  barrier();
  for (uint item = THREAD; item < count * kQuads; item += THREADS) {
    const uint start = key_start(HEAD, page, first_slot + item / kQuads);
    vec4 key = vec4(0);
    UNROLL for (uint part = 0; part < 4; ++part) {
      const uint index = item % kQuads * 4 + part;
      if (index < key_size) key[part] = cache[start + index];
    }
    keys[item] = key;
  }
  if (THREAD < count * kColumns) values[THREAD] = cache[tile + kChanges + first_slot * kColumns + THREAD];
  if (THREAD < count) token_factors[THREAD] = vec2(cache[tile + kDecays + first_slot + THREAD], 0);
  barrier();
  for (uint token = 0; token < count; ++token) {
    decay(token);
    change_by(token, values[token * kColumns + COLUMN]);
  }
}

void take(uint page, uint first_slot, uint first_row, uint count) {
  const uint column_tiles = (value_size + kColumns - 1) / kColumns;
  const uint value_head = WORKGROUP.x / column_tiles * heads + HEAD;
  const uint column = WORKGROUP.x % column_tiles * kColumns + COLUMN;
  const uint width = heads * head_channels();
  const uint tile = tile_start(page);
  // Here, and for the outputs, a thread's part stands for a token.
  const bool has_value = PART < count && column < value_size;
  barrier();
  for (uint item = THREAD; item < count * kQuads; item += THREADS) {
    const uint start = (first_row + item / kQuads) * width + HEAD * key_size;
    vec4 query = vec4(0);
    vec4 key = vec4(0);
    UNROLL for (uint part = 0; part < 4; ++part) {
      const uint index = item % kQuads * 4 + part;
      if (index < key_size) {
        query[part] = mixed[start + index];
        key[part] = mixed[start + heads * key_size + index];
      }
    }
    queries[item] = query;
    keys[item] = key;
  }
  if (PART < count) {
    values[THREAD] =
        has_value ? mixed[(first_row + PART) * width + 2 * heads * key_size + value_head * value_size + column] : 0;
  }
  if (THREAD < count) {
    const vec2 own = factors[(first_row + THREAD) * heads * group + value_head];
    token_factors[THREAD] = own;
    if (page != kNoPage) cache[tile + kDecays + first_slot + THREAD] = own.x;
  }
  barrier();

  for (uint token = 0; token < count; ++token) {
    decay(token);
    precise vec4 sums = vec4(0);
    UNROLL for (uint own = 0; own < kOwn; ++own) sums = fma(state[own], keys[quad_of(token, own)], sums);
    recalled[token % 2 * THREADS + THREAD] = sum_of(sums);
    barrier();
    precise float change = values[token * kColumns + COLUMN];
    UNROLL for (uint part = 0; part < kParts; ++part) change -=
        recalled[token % 2 * THREADS + part * kColumns + COLUMN];
    change *= token_factors[token].y;
    if (PART == 0 && page != kNoPage) cache[tile + kChanges + (first_slot + token) * kColumns + COLUMN] = change;
    change_by(token, change);
    sums = vec4(0);
    UNROLL for (uint own = 0; own < kOwn; ++own) sums = fma(state[own], queries[quad_of(token, own)], sums);
    answers[token * THREADS + THREAD] = sum_of(sums);
  }
  barrier();

  if (has_value) {
    precise float answer = 0;
    UNROLL for (uint part = 0; part < kParts; ++part) answer += answers[PART * THREADS + part * kColumns + COLUMN];
    outputs[((first_row + PART) * heads * group + value_head) * value_size + column] = answer;
  }
}

void main() {
  const uint first_chunk = table[WORKGROUP.z];
  const uint end_chunk = table[WORKGROUP.z + 1];
  const Chunk first = chunk_at(first_chunk);
  const uint earlier_tokens = first.position == 0 ? 0 : (first.position - 1) % kChunkTokens + 1;
  UNROLL for (uint own = 0; own < kOwn; ++own) state[own] = vec4(0);
  if (earlier_tokens > 0) {
    const uint start = tile_start(first.earlier_page) + THREAD;
    UNROLL for (uint own = 0; own < kOwn; ++own) {
      UNROLL for (uint part = 0; part < 4; ++part) state[own][part] = cache[start + (4 * own + part) * THREADS];
    }
  }
  for (uint slot = 0; slot < earlier_tokens; slot += kStaged) {
    replay(first.earlier_page, slot, min(kStaged, earlier_tokens - slot));
  }

  for (uint index = first_chunk; index < end_chunk; ++index) {
    const Chunk chunk = chunk_at(index);
    const uint slot = chunk.position % kChunkTokens;
    if (slot == 0 && chunk.page != kNoPage) {
      const uint start = tile_start(chunk.page) + THREAD;
      UNROLL for (uint own = 0; own < kOwn; ++own) {
        UNROLL for (uint part = 0; part < 4; ++part) cache[start + (4 * own + part) * THREADS] = state[own][part];
      }
    }
    for (uint done = 0; done < chunk.count; done += kStaged) {
      take(chunk.page, slot + done, chunk.row + done, min(kStaged, chunk.count - done));
    }
  }
}
