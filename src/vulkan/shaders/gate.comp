#version 450
// outputs = activation(gates, values). One that is the output too is read there, since bindings may not alias.

#define THREADS 256
#include "common.glsl"

CONSTANTS(uint activation; uint width; uint gate_width; uint value_width; uint first_value; uint replaces_gates;
          uint replaces_values;);

#include "activation.glsl"

READS(0, float, gates);
READS(1, float, values);
WRITES(2, float, outputs);

void main() {
  const uint column = WORKGROUP.x * THREADS + THREAD;
  const uint row = WORKGROUP.y;
  if (column >= width) return;
  const uint own = row * width + column;
  const float gate = replaces_gates != 0 ? outputs[own] : gates[gate_width == width ? own : row];
  const float value = replaces_values != 0 ? outputs[own] : values[row * value_width + first_value + column];
  outputs[own] = gated(activation, gate, value);
}
