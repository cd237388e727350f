#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "compute/attention_signals.h"

namespace caravan {

// In bits, at temperature 1.
struct Uncertainty {
  float entropy = 0;
  float varentropy = 0;
  float log_total = 0;  // a logit less this is its natural log-probability
};

Uncertainty uncertainty_of(std::span<const float> logits);

enum class Regime { confident, pause, fork, lost, adaptive };

std::string_view name_of(Regime regime);

struct Alternative {
  Token token = 0;
  float logprob = 0;
};

// Natural logarithms of the model's own probabilities, before temperature, penalties and constraints.
struct TokenScore {
  Token token = 0;
  float logprob = 0;
  std::vector<Alternative> alternatives;  // the most probable first
  Uncertainty uncertainty;
  std::optional<Regime> regime;  // with the entropy sampler, which also reads the attention
  AttentionSignals attention;
};

TokenScore score_of(Token token, std::span<const float> logits, int alternatives);

}  // namespace caravan
