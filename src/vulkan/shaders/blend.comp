#version 450
// Adds up what a row's experts gave, in the order in which they were chosen.

#define THREADS 256
#include "common.glsl"

CONSTANTS(uint width; uint used;);

#include "choice.glsl"

READS(0, Choice, choices);
READS(1, float, answers);  // [slot][width]
WRITES(2, float, outputs);

void main() {
  const uint column = WORKGROUP.x * THREADS + THREAD;
  const uint row = WORKGROUP.y;
  if (column >= width) return;
  float sum = 0;
  for (uint slot = row * used; slot < (row + 1) * used; ++slot) {
    if (choices[slot].member >= 0) sum += choices[slot].weight * answers[slot * width + column];
  }
  outputs[row * width + column] = sum;
}
