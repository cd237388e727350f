#version 450

#define THREADS 256
#include "common.glsl"

CONSTANTS(uint count; float factor; float cap;);

WRITES(0, float, values);

void main() {
  const uint index = WORKGROUP.x * THREADS + THREAD;
  if (index < count) values[index] = capped(values[index] * factor, cap);
}
