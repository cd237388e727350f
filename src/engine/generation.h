#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"
#include "engine/constraint.h"
#include "engine/sampler.h"
#include "engine/scores.h"

// What goes into the engine, and what comes out.

namespace caravan {

struct Generation {
  std::vector<Token> prompt;
  Sampling sampling;
  std::optional<int> max_tokens;  // at least 1; the context limits it too
  std::vector<Token> end_tokens;
  std::shared_ptr<Constraint> constraint;  // may be null; serves this generation alone
  std::optional<int> alternatives;         // if set, tokens come with scores
  bool scores_prompt = false;              // needs `alternatives`
  bool embeds = false;                     // the one result has no token, but the prompt's last hidden rows, pooled
};

enum class Finish { none, end_token, length };

using SequenceId = int64_t;

struct Sampled {
  SequenceId sequence = 0;
  Token token = 0;
  Finish finish = Finish::none;  // anything else makes this the sequence's last token
  int reused_tokens = 0;         // how much of its prompt came from the cache
  bool was_drafted = false;      // its row was a draft's, so it cost no step
  std::optional<TokenScore> score;
  std::vector<TokenScore> prompt_scores;  // with the first token
  std::vector<float> embedding;           // of length 1
};

// A sequence that has ended without a last token.
struct Failure {
  SequenceId sequence = 0;
  std::string message;
  bool is_requests_fault = false;  // its constraint could not go on, and would not in another try
};

}  // namespace caravan
