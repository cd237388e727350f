#version 450
// A workgroup convolves one query, key or value of one token, and gives a query or a key its length.

#define THREADS 64
#include "common.glsl"
#include "delta.glsl"
#include "reduce.glsl"

READS(1, float, inputs);
READS(2, float, cache);
READS(3, float, weights);  // [tap][input]
WRITES(4, float, mixed);   // as the inputs; a thread reads back only what it wrote

#include "delta_inputs.glsl"

void main() {
  const Chunk chunk = chunk_at(WORKGROUP.z);
  const uint token = WORKGROUP.y;
  if (token >= chunk.count) return;
  const uint head = first_head + WORKGROUP.x / (2 + group);
  const uint part = WORKGROUP.x % (2 + group);
  const uint size = part < 2 ? key_size : value_size;
  const uint channel = part < 2 ? part * key_size : 2 * key_size + (part - 2) * value_size;
  const uint width = heads * head_channels();
  const uint column = input_index(0, head, channel);
  const uint start = (chunk.row + token) * width + column;

  float squares = 0;
  for (uint index = THREAD; index < size; index += THREADS) {
    precise float sum = 0;
    for (uint tap = 0; tap < taps; ++tap) {
      const int position = int(chunk.position + token + tap + 1 - taps);
      sum = fma(input_at(chunk, head, channel + index, chunk.row * width + column + index, position),
                weights[tap * width + column + index], sum);
    }
    const float value = logistic(sum, -sum);
    mixed[start + index] = value;
    squares += value * value;
  }
  if (part >= 2) return;
  const float factor = inversesqrt((workgroup_sum(squares) + 1e-6) * float(part == 0 ? size : 1));
  for (uint index = THREAD; index < size; index += THREADS) mixed[start + index] *= factor;
}
