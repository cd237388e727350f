#version 450
// A product for many slots. A workgroup takes 64 rows by 64 slots, decodes four groups of each into shared memory at a
// time, and a thread keeps 4 by 4 sums.

#define THREADS 256
#include "common.glsl"
#include "product.glsl"

const uint kSide = 64;
const uint kOwn = 4;
const uint kStaged = THREADS / kSide;

// [0] is weights and [1] inputs, each [group][row or slot].
shared uvec4 lows[2][THREADS];
shared uvec4 highs[2][THREADS];
shared vec4 terms[2][THREADS];

void stage(uint side, Group group) {
  lows[side][THREAD] = group.low;
  highs[side][THREAD] = group.high;
  if (!kFloats) terms[side][THREAD] = group.terms;
}

Group staged(uint side, uint index) {
  return Group(lows[side][index], highs[side][index], kFloats ? vec4(0) : terms[side][index]);
}

void main() {
  const Team team = team_at(WORKGROUP.y);
  const uint first_row = WORKGROUP.x * kSide;
  if (team.count == 0 || !is_bound(team, first_row, kSide / kPanelRows)) return;
  const uint loaded = THREAD % kSide;
  const bool loads_weights = is_bound(team, first_row + loaded, 1);
  const uint source = slot_of(team, min(loaded, team.count - 1)) / slots_per_input;
  // Slots vary slowest, so that in a short team whole subgroups have nothing to do.
  const uint lane = THREAD % kPanelRows;
  const uint first_place = THREAD / kPanelRows * kOwn;

  precise vec4 totals[kOwn];  // [slot][row]
  vec4 sums[kOwn];
  UNROLL for (uint place = 0; place < kOwn; ++place) totals[place] = sums[place] = vec4(0);
  uint segment_end = segment_groups();

  for (uint first_group = 0; first_group < groups; first_group += kStaged) {
    const uint group = min(first_group + THREAD / kSide, groups - 1);
    stage(0, loads_weights ? team_weights(team, first_row + loaded, group) : Group(uvec4(0), uvec4(0), vec4(0)));
    stage(1, input_at(source, group));
    barrier();
    const uint steps = first_place < team.count ? min(kStaged, groups - first_group) : 0;
    for (uint index = 0; index < steps; ++index) {
      Group values[kOwn];
      UNROLL for (uint place = 0; place < kOwn; ++place) values[place] = staged(1, index * kSide + first_place + place);
      UNROLL for (uint row = 0; row < kOwn; ++row) {
        const Group weights = staged(0, index * kSide + row * kPanelRows + lane);
        UNROLL for (uint place = 0; place < kOwn; ++place) {
          sums[place][row] = with_group(sums[place][row], weights, values[place]);
        }
      }
      if (first_group + index + 1 == min(segment_end, groups)) {
        segment_end += segment_groups();
        UNROLL for (uint place = 0; place < kOwn; ++place) {
          totals[place] += sums[place];
          sums[place] = vec4(0);
        }
      }
    }
    barrier();
  }

  UNROLL for (uint place = 0; place < kOwn; ++place) {
    if (first_place + place < team.count) {
      const uint slot = slot_of(team, first_place + place);
      UNROLL for (uint own = 0; own < kOwn; ++own) {
        const uint row = first_row + own * kPanelRows + lane;
        if (is_bound(team, row, 1)) put(team, slot, row, totals[place][own]);
      }
    }
  }
}
