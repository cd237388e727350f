#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compute/variants.h"

namespace caravan {

// Pairs that make more than `fast` turns over the original context are kept, those that make fewer than `slow` are
// slowed in full, and those between are blended.
struct Yarn {
  double fast = 32;
  double slow = 1;
  bool truncate = true;  // the blend starts and ends on whole pairs
};

// Rotary position encoding. Unscaled, pair i of a head turns by position * base^(-2i / size).
struct RopeSpec {
  int size = 0;  // how many values of a head are turned, from its start
  double base = 0;
  Pairing pairing = Pairing::neighbours;
  double factor = 1;  // slows every pair, or those that `yarn` picks
  std::optional<Yarn> yarn;
  std::vector<float> divisors;       // one for each pair, or none
  std::vector<float> long_divisors;  // LongRoPE: these apply instead in a context beyond the original
  int original_context = 0;
  float magnitude = 1;  // of cosines and sines
};

// Llama 3.1: waves longer than original_context / low are slowed by `factor`, those shorter than
// original_context / high are kept, and those between are blended.
struct Llama3Scaling {
  double factor = 0;
  double low = 0;
  double high = 0;
  double original_context = 0;
};
std::vector<float> llama3_divisors(const RopeSpec& rope, const Llama3Scaling& scaling);

// The magnitude that goes with a YaRN factor, unless the model says otherwise.
double yarn_magnitude(double factor, double strength = 1);

// Each pair's angle per position. They depend on the planned context, and never on a sequence's length.
std::vector<float> frequencies(const RopeSpec& rope, int context);

// Writes a cosine and a sine for each pair, where the pair's two values lie.
void write_turns(const RopeSpec& rope, std::span<const float> frequencies, int position, std::span<float> turns);

}  // namespace caravan
