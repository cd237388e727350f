#version 450
// Reads a buffer as fast as the device can.

#define THREADS 256
#include "common.glsl"

CONSTANTS(uint count;);

const uint kLoads = 8;

READS(0, uvec4, quads);
WRITES(1, uvec4, sink);

void main() {
  uvec4 mixed = uvec4(0);
  UNROLL for (uint load = 0; load < kLoads; ++load) {
    mixed ^= quads[min((WORKGROUP.x * kLoads + load) * THREADS + THREAD, count - 1)];
  }
  // All but never, yet the compiler must keep the loads.
  if (mixed == uvec4(1, 2, 3, 4)) sink[0] = mixed;
}
