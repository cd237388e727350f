#version 450
// Decodes each token's row, if it is in the bound piece of the table. A thread takes a group.

#define THREADS 64
#include "common.glsl"

CONSTANTS(uvec4 codebook; uint panel_quads; uint groups; uint columns; uint first_panel; uint end_panel;);

#include "bytes.glsl"
#include "weights.glsl"

READS(2, int, wanted_rows);  // -1 for a row that the table lacks
WRITES(3, float, outputs);

void main() {
  const uint group = WORKGROUP.x * THREADS + THREAD;
  const int row = wanted_rows[WORKGROUP.y];
  const uint panel = uint(row) / kPanelRows;
  if (group >= groups || row < 0 || panel < first_panel || panel >= end_panel) return;
  const Group weights = weights_at(panel - first_panel, uint(row) % kPanelRows, group);
  const uint count = kFloats ? 8 : 32;
  for (uint index = 0; index < count && group * count + index < columns; ++index) {
    const uint side = index / (count / 2);
    const uvec4 words = side == 0 ? weights.low : weights.high;
    precise float value = uintBitsToFloat(words[index % 4]);
    if (!kFloats) {
      value = weights.terms[side] * bytes_to_floats(words[index / 4 % 4])[index % 4] + weights.terms[2 + side];
    }
    outputs[WORKGROUP.y * columns + group * count + index] = value;
  }
}
