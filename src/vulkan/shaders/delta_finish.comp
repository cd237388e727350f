#version 450
// A workgroup normalises and gates what one value head gave one token.

#define THREADS 64
#include "common.glsl"
#include "delta.glsl"
#include "reduce.glsl"

READS(1, float, gates);
READS(2, float, norm);
WRITES(3, float, outputs);

void main() {
  const Chunk chunk = chunk_at(WORKGROUP.z);
  if (WORKGROUP.y >= chunk.count) return;
  const uint start = ((chunk.row + WORKGROUP.y) * heads * group + WORKGROUP.x) * value_size;
  float squares = 0;
  for (uint index = start + THREAD; index < start + value_size; index += THREADS) {
    squares += outputs[index] * outputs[index];
  }
  const float factor = norm_factor(squares, value_size, epsilon);
  for (uint index = start + THREAD; index < start + value_size; index += THREADS) {
    outputs[index] *= factor * norm[index - start] * logistic(gates[index], -gates[index]);
  }
}
