#version 450
// A thread takes a column through every row, so a row is read before it is overwritten.

#define THREADS 256
#include "common.glsl"

CONSTANTS(uint count; uint width;);

READS(0, uint, kept);
WRITES(1, float, values);

void main() {
  const uint column = WORKGROUP.x * THREADS + THREAD;
  if (column >= width) return;
  for (uint row = 0; row < count; ++row) values[row * width + column] = values[kept[row] * width + column];
}
