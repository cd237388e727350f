#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace caravan {

RopeSpec plain_rope(int head_size, double base) {
  RopeSpec rope;
  for (int index = 0; index < head_size; index += 2) {
    const float exponent = static_cast<float>(index) / static_cast<float>(head_size);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return rope;
}

void scale_linearly(RopeSpec& rope, double factor) {
  for (float& frequency : rope.frequencies) frequency /= static_cast<float>(factor);
}

void scale_as_llama3(RopeSpec& rope, const Llama3Scaling& scaling) {
  for (float& frequency : rope.frequencies) {
    const double waves = scaling.original_context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((waves - scaling.low) / (scaling.high - scaling.low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / scaling.factor));
  }
}

void write_turns(const RopeSpec& rope, int position, std::span<float> turns) {
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    // The angle is rounded to a float, as it was when the model was trained.
    const float angle = static_cast<float>(position) * rope.frequencies[pair];
    turns[2 * pair] = std::cos(angle);
    turns[2 * pair + 1] = std::sin(angle);
  }
}

}  // namespace caravan
