#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/token.h"
#include "engine/entropy_settings.h"

namespace caravan {

struct Sampling {
  float temperature = 0.7F;  // 0 takes the most probable token
  int top_k = 40;            // 0 keeps all
  float top_p = 0.95F;
  float min_p = 0.05F;
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int penalty_window = 64;  // how many of the latest tokens the penalties look at
  uint64_t seed = 0;
  std::vector<std::pair<Token, float>> biases;  // added to logits
  std::optional<EntropySettings> entropy;       // if set, the values above are where the entropy sampler starts from
};

inline constexpr float kHighestTemperature = 1000;

// The entropy sampler, with its base settings.
Sampling entropy_sampling();

// Throws, naming the setting, if one is out of range.
void validate(const Sampling& sampling);

// How many of the highest logits decide the draw, or 0 if all may.
int candidates_needed(const Sampling& sampling);

// The token that follows `history`. The draw depends only on the seed and history.size(). May overwrite `logits`.
// Of several `draws`, the most probable is kept.
Token sample(std::span<float> logits, std::span<const Token> history, const Sampling& sampling, int draws = 1);

// Up to `count` tokens, the most probable first, after penalties and biases. Leaves out those with no chance to speak
// of. May overwrite `logits`.
std::vector<Token> most_probable(std::span<float> logits, std::span<const Token> history, const Sampling& sampling,
                                 int count);

}  // namespace caravan
