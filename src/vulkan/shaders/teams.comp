#version 450
// One workgroup sorts the choices by expert, so that products read an expert's weights once for a team of them.

#define THREADS 256
#include "common.glsl"

CONSTANTS(uint slots; uint members; uint team_slots; uint listed_teams;);

#include "choice.glsl"

const uint kMostExperts = 1024;

READS(0, Choice, choices);
// For each team its first place, its size and its member; then the slot at each place. Their order changes no result.
WRITES(1, uint, teams);

shared uint counts[kMostExperts];
shared uint next_places[kMostExperts];
shared uint places_taken;
shared uint teams_taken;

void main() {
  for (uint member = THREAD; member < members; member += THREADS) counts[member] = 0;
  if (THREAD == 0) places_taken = teams_taken = 0;
  barrier();
  for (uint slot = THREAD; slot < slots; slot += THREADS) {
    if (choices[slot].member >= 0) atomicAdd(counts[choices[slot].member], 1);
  }
  barrier();
  for (uint member = THREAD; member < members; member += THREADS) {
    const uint count = counts[member];
    const uint first = atomicAdd(places_taken, count);
    uint team = atomicAdd(teams_taken, (count + team_slots - 1) / team_slots);
    next_places[member] = first;
    for (uint done = 0; done < count; done += team_slots, ++team) {
      teams[3 * team] = first + done;
      teams[3 * team + 1] = min(team_slots, count - done);
      teams[3 * team + 2] = member;
    }
  }
  barrier();
  for (uint team = teams_taken + THREAD; team < listed_teams; team += THREADS) {
    teams[3 * team] = teams[3 * team + 1] = teams[3 * team + 2] = 0;
  }
  for (uint slot = THREAD; slot < slots; slot += THREADS) {
    const int member = choices[slot].member;
    if (member >= 0) teams[3 * listed_teams + atomicAdd(next_places[member], 1)] = slot;
  }
}
