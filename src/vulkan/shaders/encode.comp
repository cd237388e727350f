#version 450
// Makes rows ready for a product: normalises or gates them, and lays them out as [group][part][row]. For float weights
// a group is 8 floats. Otherwise it is 32 bytes, and then their scale, each half's sum and the whole sum.

#define THREADS 256
#include "common.glsl"

CONSTANTS(uint rows; uint width; uint quantizes; uint stage; uint activation; float epsilon;);

#include "activation.glsl"
#include "bytes.glsl"
#include "reduce.glsl"

const uint kPlain = 0, kNorm = 1, kGate = 2, kLoneGate = 3;

READS(0, float, values);
READS(1, float, factors);  // the norm's weights, or the rows that the gate multiplies
WRITES(2, uvec4, encoded);

shared uint magnitudes[THREADS];
shared uint words[THREADS];

float byte_sum(uvec4 bytes) {
  return dot(bytes_to_floats(bytes.x) + bytes_to_floats(bytes.y) + bytes_to_floats(bytes.z) + bytes_to_floats(bytes.w),
             vec4(1));
}

uvec4 four_words(uint first) { return uvec4(words[first], words[first + 1], words[first + 2], words[first + 3]); }

void main() {
  const uint row = WORKGROUP.y;
  const uint start = row * width;
  float squares = 0;
  if (stage == kNorm) {
    for (uint index = THREAD; index < width; index += THREADS) squares += values[start + index] * values[start + index];
  }
  const float factor = norm_factor(squares, width, epsilon);

  const uint quad = WORKGROUP.x * THREADS + THREAD;
  vec4 own = vec4(0);
  UNROLL for (uint part = 0; part < 4; ++part) {
    const uint index = 4 * quad + part;
    if (index < width) {
      own[part] = values[start + index];
      if (stage == kNorm) own[part] *= factor * factors[index];
      if (stage >= kGate) own[part] = gated(activation, own[part], stage == kGate ? factors[start + index] : 1);
    }
  }
  if (quantizes == 0) {
    if (quad / 2 * 8 < width) encoded[quad * rows + row] = floatBitsToUint(own);
    return;
  }

  magnitudes[THREAD] = largest_magnitude(own);
  barrier();
  uint most = 0;
  UNROLL for (uint part = 0; part < 8; ++part) most = max(most, magnitudes[THREAD / 8 * 8 + part]);
  const float scale = uintBitsToFloat(most) / 127;
  words[THREAD] = floats_to_bytes(quantized(own, scale));
  barrier();
  if (THREAD % 8 != 0 || 4 * quad >= width) return;
  const uvec4 low = four_words(THREAD);
  const uvec4 high = four_words(THREAD + 4);
  const uint first = quad / 8 * 3 * rows + row;
  encoded[first] = low;
  encoded[first + rows] = high;
  encoded[first + 2 * rows] =
      floatBitsToUint(scale * vec4(1, byte_sum(low), byte_sum(high), byte_sum(low) + byte_sum(high)));
}
