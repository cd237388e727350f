#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "engine/sampler.h"

namespace caravan {

struct Generation {
  std::vector<Token> prompt;
  Sampling sampling;
  std::optional<int> max_tokens;  // at least 1; the context limits it too
  std::vector<Token> end_tokens;
};

enum class Finish { none, end_token, length };

using SequenceId = int64_t;

struct Sampled {
  SequenceId sequence = 0;
  Token token = 0;
  Finish finish = Finish::none;  // anything else makes this the sequence's last token
  int reused_tokens = 0;         // how much of its prompt came from the cache
};

// Ids in, ids out. Sequences run together and share the KV pages of common prefixes, also with finished sequences.
class Engine {
 public:
  // Throws if the prompt is empty, holds an unknown id or leaves no room in the context.
  SequenceId start(Generation generation);
  // Runs one batch. A step that only reads part of a prompt returns nothing.
  std::vector<Sampled> step();
  // Ends a sequence early; what it computed stays cached. Does nothing if it has already ended.
  void stop(SequenceId sequence);
  bool idle() const;
  // Forgets finished sequences, so that later prompts are computed in full.
  void clear_cache();

  // Calls `visit` with the logits after each of `tokens`, in order. Only when idle.
  void score(std::span<const Token> tokens, const std::function<void(std::span<const float>)>& visit);

  int context() const;
  int vocabulary() const;
};

}  // namespace caravan
