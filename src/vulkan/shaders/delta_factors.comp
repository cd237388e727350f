#version 450
// For each token and value head: the share of the state that stays, and the strength of the token's change.

#define THREADS 64
#include "common.glsl"

CONSTANTS(uint count; uint value_heads;);

READS(0, float, decays);
READS(1, float, strengths);
READS(2, float, rates);
READS(3, float, decay_bias);
WRITES(4, vec2, factors);

float softplus(float x) {
  if (x > 20) return x;
  const float power = exp(x);
  // A GPU's logarithm is coarse near 1, and the heads that remember longest would gather its error.
  return power < 0.03 ? power * (1 - power * (0.5 - power * (1.0 / 3 - power * 0.25))) : log(1 + power);
}

void main() {
  const uint index = WORKGROUP.x * THREADS + THREAD;
  if (index >= count) return;
  const uint head = index % value_heads;
  factors[index] = vec2(exp(rates[head] * softplus(decays[index] + decay_bias[head])), logistic(1, -strengths[index]));
}
