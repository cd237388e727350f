#version 450
// A product for a few slots. A workgroup takes one panel, and a thread one segment of one row, so that neighbouring
// threads load neighbouring bytes and each weight is read once.

#define THREADS 256
#include "common.glsl"
#include "product.glsl"

shared float segment_sums[kTeamSlots][THREADS];

void main() {
  const Team team = team_at(WORKGROUP.y);
  const uint first_row = WORKGROUP.x * kPanelRows;
  if (team.count == 0 || !is_bound(team, first_row, 1)) return;
  const uint lane = THREAD % kPanelRows;
  const uint segment = THREAD / kPanelRows;

  uint sources[kTeamSlots];
  float sums[kTeamSlots];
  UNROLL for (uint place = 0; place < kTeamSlots; ++place) {
    sources[place] = slot_of(team, min(place, team.count - 1)) / slots_per_input;
    sums[place] = 0;
  }
  const uint end = min(groups, (segment + 1) * segment_groups());
  for (uint group = segment * segment_groups(); group < end; ++group) {
    const Group weights = team_weights(team, first_row + lane, group);
    UNROLL for (uint place = 0; place < kTeamSlots; ++place) {
      if (place == 0 || place < team.count) {
        sums[place] = with_group(sums[place], weights, input_at(sources[place], group));
      }
    }
  }
  UNROLL for (uint place = 0; place < kTeamSlots; ++place) segment_sums[place][THREAD] = sums[place];
  barrier();

  // Not subgroupAdd: its order is the driver's, and the tiles could not repeat it.
  const uint place = segment;
  if (place >= team.count || first_row + lane >= rows) return;
  precise float total = 0;
  UNROLL for (uint part = 0; part < kSegments; ++part) total += segment_sums[place][part * kPanelRows + lane];
  put(team, slot_of(team, place), first_row + lane, total);
}
