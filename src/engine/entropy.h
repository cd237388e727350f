#pragma once

#include <span>
#include <vector>

#include "base/token.h"
#include "compute/attention_signals.h"
#include "engine/sampler.h"
#include "engine/scores.h"

// The entropy sampler: it measures how unsure the model is, and samples accordingly.

namespace caravan {

// What the rule makes of one token's signals.
struct Decision {
  Regime regime = Regime::adaptive;
  Sampling sampling;  // with which to draw, unless the pause is inserted
  int draws = 1;      // the most probable of them is kept
};

// `sampling.entropy` must be set.
Decision decide(const Sampling& sampling, const Uncertainty& uncertainty, const AttentionSignals& attention);
// As `sample`: the result depends only on the arguments, and `logits` may be overwritten.
Token draw(const Decision& decision, std::span<float> logits, std::span<const Token> history);
// The tokens that branches start with: the most probable after penalties and biases, and no forbidden one.
std::vector<Token> branch_starts(const Sampling& sampling, std::span<float> logits, std::span<const Token> history);

}  // namespace caravan
