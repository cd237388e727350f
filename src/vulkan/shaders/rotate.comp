#version 450
// A workgroup normalises and turns one head of one row.

#define THREADS 64
#include "common.glsl"

CONSTANTS(uint heads; uint size; uint turned; uint pairs_halves; uint has_norm; float epsilon;);

#include "reduce.glsl"

WRITES(0, float, values);
READS(1, float, norm);
READS(2, float, turns);

void main() {
  const uint start = (WORKGROUP.y * heads + WORKGROUP.x) * size;
  float factor = 1;
  if (has_norm != 0) {
    float squares = 0;
    for (uint index = THREAD; index < size; index += THREADS) squares += values[start + index] * values[start + index];
    // Other threads are about to overwrite what this one has read.
    memoryBarrierBuffer();
    factor = norm_factor(squares, size, epsilon);
    for (uint index = turned + THREAD; index < size; index += THREADS) values[start + index] *= factor * norm[index];
  }
  for (uint pair = THREAD; pair < turned / 2; pair += THREADS) {
    const uvec2 at = pairs_halves != 0 ? uvec2(pair, pair + turned / 2) : uvec2(2 * pair, 2 * pair + 1);
    vec2 value = vec2(values[start + at.x], values[start + at.y]);
    if (has_norm != 0) value *= factor * vec2(norm[at.x], norm[at.y]);
    const float cosine = turns[WORKGROUP.y * turned + at.x];
    const float sine = turns[WORKGROUP.y * turned + at.y];
    values[start + at.x] = value.x * cosine - value.y * sine;
    values[start + at.y] = value.y * cosine + value.x * sine;
  }
}
