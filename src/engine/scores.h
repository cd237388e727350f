#pragma once

#include <span>
#include <vector>

#include "base/token.h"

namespace caravan {

struct Alternative {
  Token token = 0;
  float logprob = 0;
};

// Natural logarithms of the model's own probabilities, before temperature, penalties and constraints.
struct TokenScore {
  Token token = 0;
  float logprob = 0;
  std::vector<Alternative> alternatives;  // the most probable first
};

TokenScore score_of(Token token, std::span<const float> logits, int alternatives);

}  // namespace caravan
