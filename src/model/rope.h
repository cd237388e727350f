#pragma once

#include <span>

#include "model/spec.h"

namespace caravan {

RopeSpec plain_rope(int head_size, double base);
void scale_linearly(RopeSpec& rope, double factor);

// Llama 3.1: waves longer than original_context / low are slowed by `factor`, those shorter than
// original_context / high are kept, and those between are blended.
struct Llama3Scaling {
  double factor = 0;
  double low = 0;
  double high = 0;
  double original_context = 0;
};
void scale_as_llama3(RopeSpec& rope, const Llama3Scaling& scaling);

// Writes a cosine and a sine for each pair.
void write_turns(const RopeSpec& rope, int position, std::span<float> turns);

}  // namespace caravan
