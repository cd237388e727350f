#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/token.h"
#include "engine/constraint.h"
#include "engine/kv_store.h"
#include "engine/sampler.h"
#include "engine/scores.h"

namespace caravan {

class Executor;
struct ModelSpec;

struct Generation {
  std::vector<Token> prompt;
  Sampling sampling;
  std::optional<int> max_tokens;  // at least 1; the context limits it too
  std::vector<Token> end_tokens;
  std::shared_ptr<Constraint> constraint;  // may be null; serves this generation alone
  std::optional<int> alternatives;         // if set, tokens come with scores
  bool scores_prompt = false;              // needs `alternatives`
  bool embeds = false;                     // the one result has no token, but the mean of the prompt's last hidden rows
};

enum class Finish { none, end_token, length };

using SequenceId = int64_t;

struct Sampled {
  SequenceId sequence = 0;
  Token token = 0;
  Finish finish = Finish::none;  // anything else makes this the sequence's last token
  int reused_tokens = 0;         // how much of its prompt came from the cache
  std::optional<TokenScore> score;
  std::vector<TokenScore> prompt_scores;  // with the first token
  std::vector<float> embedding;           // of length 1
};

// A sequence that has ended without a last token.
struct Failure {
  SequenceId sequence = 0;
  std::string message;
};

// Ids in, ids out. Sequences run together and share the KV pages of common prefixes, also with finished sequences.
class Engine {
 public:
  // `executor` must outlive the engine.
  Engine(Executor& executor, const ModelSpec& spec, const Capacity& capacity, GrowthCheck may_grow = {});

  // Throws if the prompt is empty, holds an unknown id or leaves no room in the context.
  SequenceId start(Generation generation);
  // Finishes one batch, and keeps as many in flight as the executor takes. If the model moves to other devices, every
  // sequence replays its tokens there. A step that only reads part of a prompt returns nothing. One that throws ends
  // every sequence.
  std::vector<Sampled> step();
  // A sequence whose cache cannot grow fails alone. If nobody takes its failure, `step` throws it once the others end.
  std::vector<Failure> take_failures() { return std::exchange(failures_, {}); }
  // Ends a sequence early; what it computed stays cached. Does nothing if it has already ended.
  void stop(SequenceId sequence);
  bool idle() const { return running_.empty() && failures_.empty(); }
  // Forgets finished sequences, so that later prompts are computed in full.
  void clear_cache() { store_.forget_finished(); }

  // Calls `visit` with the logits after each of `tokens`, in order. Only when idle.
  void score(std::span<const Token> tokens, const std::function<void(std::span<const float>)>& visit);

  int context() const { return capacity_.context; }
  int vocabulary() const { return vocabulary_; }

 private:
  struct Sequence {
    SequenceId id = 0;
    History history;
    Sampling sampling;
    std::vector<Token> end_tokens;
    size_t most_tokens = 0;
    std::optional<int> reused_tokens;  // set when it first gets pages
    bool is_awaited = false;           // its logits are in flight
  };
  using Sequences = std::list<Sequence>;

  void check_ids(std::span<const Token> tokens) const;
  void prepare();
  void start_over(const Capacity& capacity);
  void launch();
  std::vector<Sampled> land();
  void score_from(size_t& visited, std::span<const Token> tokens,
                  const std::function<void(std::span<const float>)>& visit);
  std::vector<Sequences::iterator> schedule(Batch& batch);
  bool admit(Sequences::iterator sequence);
  Room make_room(Sequences::iterator sequence, int rows, Batch& batch);
  Sampled sample_next(Sequences::iterator sequence, std::span<float> logits);
  void retire(Sequences::iterator sequence);

  Executor& executor_;
  Capacity capacity_;
  const std::vector<int> windows_;
  const GrowthCheck may_grow_;
  const int vocabulary_;
  KvStore store_;
  Sequences running_;                            // oldest first
  std::deque<std::vector<SequenceId>> flights_;  // for each batch in flight, the sequences that get its logits
  std::vector<Failure> failures_;
  SequenceId next_id_ = 1;
};

}  // namespace caravan
