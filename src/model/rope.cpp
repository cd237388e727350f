#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace caravan {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

float unscaled_frequency(const RopeSpec& rope, int pair) {
  return 1 / std::pow(static_cast<float>(rope.base), static_cast<float>(2 * pair) / static_cast<float>(rope.size));
}

// From 0 for a pair that is kept to 1 for one that is slowed in full.
double slowed_share(const RopeSpec& rope, const Yarn& yarn, int pair) {
  const auto pair_making = [&](double turns) {
    return rope.size * std::log(rope.original_context / (turns * kTurn)) / (2 * std::log(rope.base));
  };
  const double first = std::max(0.0, yarn.truncate ? std::floor(pair_making(yarn.fast)) : pair_making(yarn.fast));
  const double last =
      std::min(rope.size - 1.0, yarn.truncate ? std::ceil(pair_making(yarn.slow)) : pair_making(yarn.slow));
  return std::clamp((pair - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
}

}  // namespace

std::vector<float> llama3_divisors(const RopeSpec& rope, const Llama3Scaling& scaling) {
  std::vector<float> divisors;
  for (int pair = 0; pair < rope.size / 2; ++pair) {
    const double waves = scaling.original_context * unscaled_frequency(rope, pair) / kTurn;
    const double kept = std::clamp((waves - scaling.low) / (scaling.high - scaling.low), 0.0, 1.0);
    divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / scaling.factor)));
  }
  return divisors;
}

double yarn_magnitude(double factor, double strength) {
  return factor <= 1 ? 1 : 1 + 0.1 * strength * std::log(factor);
}

std::vector<float> frequencies(const RopeSpec& rope, int context) {
  const bool is_long = !rope.long_divisors.empty() && context > rope.original_context;
  const std::vector<float>& divisors = is_long ? rope.long_divisors : rope.divisors;
  // GGUF holds the factor as a float, and a model must give the same bits from either kind of file.
  const double factor = static_cast<float>(rope.factor);
  std::vector<float> result;
  for (int pair = 0; pair < rope.size / 2; ++pair) {
    const double slowed = rope.yarn ? slowed_share(rope, *rope.yarn, pair) : 1;
    const double frequency = unscaled_frequency(rope, pair) * (1 - slowed + slowed / factor);
    result.push_back(static_cast<float>(divisors.empty() ? frequency : frequency / divisors[pair]));
  }
  return result;
}

void write_turns(const RopeSpec& rope, std::span<const float> frequencies, int position, std::span<float> turns) {
  const size_t step = rope.pairing == Pairing::neighbours ? 2 : 1;
  const size_t distance = rope.pairing == Pairing::neighbours ? 1 : frequencies.size();
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    // The angle is rounded to a float, as it was when the model was trained.
    const float angle = static_cast<float>(position) * frequencies[pair];
    turns[pair * step] = std::cos(angle) * rope.magnitude;
    turns[pair * step + distance] = std::sin(angle) * rope.magnitude;
  }
}

}  // namespace caravan
