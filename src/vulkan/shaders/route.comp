#version 450
// A workgroup picks one row's experts.

#define THREADS 64
#include "common.glsl"

CONSTANTS(uint experts; uint used; uint normalized; int first_expert; int members; uint has_scales; float factor;);

#include "choice.glsl"
#include "reduce.glsl"

const uint kMostExperts = 1024;
const float kTaken = 2 * kLowest;

READS(0, float, scores);
WRITES(1, Choice, choices);
READS(2, float, scales);

// A thread touches only its own experts, and its own choices.
shared float left[kMostExperts];

void main() {
  const uint row = WORKGROUP.x;
  for (uint expert = THREAD; expert < experts; expert += THREADS) {
    const float score = scores[row * experts + expert] * factor;
    left[expert] = score > kLowest ? score : kLowest;
  }
  float top = 0;
  float total = 0;
  for (uint choice = 0; choice < used; ++choice) {
    float own_best = kTaken;
    uint own_expert = experts;
    for (uint expert = THREAD; expert < experts; expert += THREADS) {
      if (left[expert] > own_best) {
        own_best = left[expert];
        own_expert = expert;
      }
    }
    const float best = workgroup_max(own_best);
    const uint chosen = uint(-workgroup_max(-float(own_best == best ? own_expert : experts)));
    if (chosen % THREADS == THREAD && chosen < experts) left[chosen] = kTaken;
    if (choice == 0) top = best;
    const float weight = exp(best - top);
    total += weight;
    const int member = int(chosen) - first_expert;
    if (choice % THREADS == THREAD) {
      const bool is_held = member >= 0 && member < members;
      choices[row * used + choice] =
          Choice(is_held ? member : -1, is_held && has_scales != 0 ? weight * scales[chosen] : weight);
    }
  }
  float others = 0;
  for (uint expert = THREAD; expert < experts && normalized == 0; expert += THREADS) {
    if (left[expert] > kTaken) others += exp(left[expert] - top);
  }
  total += workgroup_sum(others);
  for (uint choice = THREAD; choice < used; choice += THREADS) choices[row * used + choice].weight /= total;
}
