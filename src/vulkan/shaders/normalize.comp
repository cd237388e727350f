#version 450
// A workgroup normalises one row in place. A thread touches only its own columns.

#define THREADS 128
#include "common.glsl"

CONSTANTS(uint width; uint has_weights; uint has_bias; uint centres; float epsilon;);

#include "reduce.glsl"

WRITES(0, float, values);
READS(1, float, weights);
READS(2, float, bias);

void main() {
  const uint start = WORKGROUP.x * width;
  float mean = 0;
  if (centres != 0) {
    for (uint column = THREAD; column < width; column += THREADS) mean += values[start + column];
    mean = workgroup_sum(mean) / float(width);
  }
  float squares = 0;
  for (uint column = THREAD; column < width; column += THREADS) {
    const float value = values[start + column] - mean;
    squares += value * value;
  }
  const float factor = norm_factor(squares, width, epsilon);
  for (uint column = THREAD; column < width; column += THREADS) {
    float value = (values[start + column] - mean) * factor;
    if (has_weights != 0) value *= weights[column];
    if (has_bias != 0) value += bias[column];
    values[start + column] = value;
  }
}
