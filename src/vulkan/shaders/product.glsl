// What the two kernels for products share. Both give a result the same bits: a row is cut into kSegments segments, each
// is summed group by group from zero, and the segments are then added in order.

#ifdef INTEGER_DOT
#extension GL_EXT_spirv_intrinsics : require
#endif

// A slot is a token, or one token's choice of an expert. A team is up to kTeamSlots slots that use the same matrix.
CONSTANTS(uvec4 codebook; uint panel_quads; uint groups; uint rows; uint first_panel; uint end_panel; uint has_bias;
          uint input_slots; uint slots_per_input; uint first_slot; uint end_slot; uint first_out; uint listed_teams;);

#include "bytes.glsl"
#include "weights.glsl"

layout(constant_id = 4) const uint kTeamSlots = 1;
const uint kSegments = 16;

READS(2, uvec4, inputs);  // as encode.comp leaves them
READS(3, float, bias);    // [member][row]
READS(4, uint, teams);    // as teams.comp leaves them, if there are listed_teams
WRITES(5, float, outputs);

struct Team {
  uint first;
  uint count;
  uint member;
  uint member_panel;  // where its matrix starts in the stack
};

Team team_at(uint index) {
  if (listed_teams == 0) {
    const uint first = first_slot + index * kTeamSlots;
    return Team(first, min(kTeamSlots, end_slot - first), 0, 0);
  }
  const uint member = teams[3 * index + 2];
  return Team(teams[3 * index], teams[3 * index + 1], member, member * ((rows + kPanelRows - 1) / kPanelRows));
}

uint slot_of(Team team, uint place) {
  return listed_teams == 0 ? team.first + place : teams[3 * listed_teams + team.first + place];
}

// Whether any of `count` panels, from the one that holds `row`, is bound.
bool is_bound(Team team, uint row, uint count) {
  const uint panel = team.member_panel + row / kPanelRows;
  return row < rows && panel + count > first_panel && panel < end_panel;
}

Group team_weights(Team team, uint row, uint group) {
  return weights_at(team.member_panel + row / kPanelRows - first_panel, row % kPanelRows, group);
}

Group input_at(uint source, uint group) {
  const uint first = group * (kFloats ? 2 : 3) * input_slots + source;
  return Group(inputs[first], inputs[first + input_slots],
               kFloats ? vec4(0) : uintBitsToFloat(inputs[first + 2 * input_slots]));
}

uint segment_groups() { return (groups + kSegments - 1) / kSegments; }

#ifdef INTEGER_DOT
// OpSDot, on packed bytes. Older compilers have no name for it.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int packed_dot(uint left, uint right, spirv_literal int format);

int byte_dot(uvec4 left, uvec4 right) {
  return packed_dot(left.x, right.x, 0) + packed_dot(left.y, right.y, 0) + packed_dot(left.z, right.z, 0) +
         packed_dot(left.w, right.w, 0);
}
#else
// Exact too, in any order: the sums are whole numbers below 2^24.
float byte_dot(uvec4 left, uvec4 right) {
  float total = 0;
  UNROLL for (uint word = 0; word < 4; ++word) total += dot(bytes_to_floats(left[word]), bytes_to_floats(right[word]));
  return total;
}
#endif

float with_group(float before, Group weights, Group values) {
  precise float sum = before;
  if (kFloats) {
    UNROLL for (uint index = 0; index < 4; ++index) {
      sum = fma(uintBitsToFloat(weights.low[index]), uintBitsToFloat(values.low[index]), sum);
      sum = fma(uintBitsToFloat(weights.high[index]), uintBitsToFloat(values.high[index]), sum);
    }
  } else if (kScalesHalves) {
    sum = fma(weights.terms.x * values.terms.x, float(byte_dot(weights.low, values.low)), sum);
    sum = fma(weights.terms.y * values.terms.x, float(byte_dot(weights.high, values.high)), sum);
    if (kHasOffsets) sum = fma(weights.terms.w, values.terms.z, fma(weights.terms.z, values.terms.y, sum));
  } else {
    const float whole = float(byte_dot(weights.low, values.low) + byte_dot(weights.high, values.high));
    sum = fma(weights.terms.x * values.terms.x, whole, sum);
    if (kHasOffsets) sum = fma(weights.terms.z, values.terms.w, sum);
  }
  return sum;
}

void put(Team team, uint slot, uint row, float total) {
  precise float result = total;
  if (has_bias != 0) result += bias[team.member * rows + row];
  outputs[first_out + (slot - first_slot) * rows + row] = result;
}
