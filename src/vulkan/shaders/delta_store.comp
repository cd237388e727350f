#version 450
// Stores a chunk's inputs and keys, once nothing else reads those of the chunk before. A thread takes one channel
// through the tokens in order, so where a page is used again it moves the last inputs before it overwrites them.

#define THREADS 64
#include "common.glsl"
#include "delta.glsl"

READS(1, float, inputs);
READS(2, float, mixed);
WRITES(3, float, cache);

#include "delta_inputs.glsl"

void main() {
  const Chunk chunk = chunk_at(WORKGROUP.z);
  const uint head = first_head + WORKGROUP.y;
  const uint channel = WORKGROUP.x * THREADS + THREAD;
  if (chunk.page == kNoPage || channel >= head_channels()) return;
  const uint slot = chunk.position % kChunkTokens;
  const uint own = input_index(chunk.row, head, channel);
  for (int token = slot == 0 ? 1 - int(taps) : 0; token < int(chunk.count); ++token) {
    cache[page_start(head, chunk.page) + (slot + token + taps - 1) * head_channels() + channel] =
        input_at(chunk, head, channel, own, int(chunk.position) + token);
  }
  if (channel / key_size != 1) return;
  for (uint token = 0; token < chunk.count; ++token) {
    cache[key_start(head, chunk.page, slot + token) + channel - key_size] =
        mixed[own + token * heads * head_channels()];
  }
}
