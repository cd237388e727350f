#version 450
// sums += factor * norm(values + bias). Each of a row's workgroups finds the norm for itself.

#define THREADS 256
#include "common.glsl"

CONSTANTS(uint width; uint has_bias; uint has_norm; float epsilon; float factor;);

#include "reduce.glsl"

WRITES(0, float, sums);
READS(1, float, values);
READS(2, float, bias);
READS(3, float, norm);

float biased(uint column) { return values[WORKGROUP.y * width + column] + (has_bias != 0 ? bias[column] : 0); }

void main() {
  float normalizer = 1;
  if (has_norm != 0) {
    float squares = 0;
    for (uint column = THREAD; column < width; column += THREADS) squares += biased(column) * biased(column);
    normalizer = norm_factor(squares, width, epsilon);
  }
  const uint column = WORKGROUP.x * THREADS + THREAD;
  if (column >= width) return;
  const float value = has_norm != 0 ? biased(column) * normalizer * norm[column] : biased(column);
  sums[WORKGROUP.y * width + column] += value * factor;
}
