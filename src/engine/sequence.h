#pragma once

#include <list>
#include <optional>
#include <span>
#include <vector>

#include "base/error.h"
#include "engine/generation.h"
#include "engine/kv_store.h"
#include "engine/lookup.h"
#include "model/spec.h"

namespace caravan {

// What a sequence's constraint threw.
class ConstraintFailure : public Error {
 public:
  using Error::Error;
};

// What a drafter remembers of a sequence.
struct Guessing {
  Lookup lookup;
  HitRate model_hits{0.6};
  size_t known_to_model = 0;   // how many of the tokens the small model has read
  bool is_from_model = false;  // the draft
};

// One of the ways on from a fork. Its tokens are given out only if it wins.
struct Branch {
  SequenceId trunk = 0;
  std::vector<Sampled> tokens;
  double logprob = 0;  // of them all

  double mean_logprob() const { return logprob / static_cast<double>(tokens.size()); }
};

// One readout row, which may be overwritten.
struct Row {
  int position = 0;
  std::span<float> values;
  AttentionSignals attention;
};

struct Sequence;
using Sequences = std::list<Sequence>;

// A generation under way, and what it makes of the model's rows.
struct Sequence {
  SequenceId id = 0;
  History history;
  Generation task;  // without its prompt
  size_t most_tokens = 0;
  Pooling pooling = Pooling::mean;

  int reused_tokens = 0;
  bool has_run = false;      // some batch has held rows of it
  bool has_written = false;  // a token
  bool is_awaited = false;   // the row of its last token is in flight
  bool is_parked = false;    // a trunk that waits for its branches, or a branch that waits for the others

  // For a prompt whose every row counts. A replay brings some again.
  int rows_read = 0;
  std::vector<TokenScore> prompt_scores;
  std::vector<double> hidden_sum;

  std::vector<Token> draft;  // in flight behind its last token
  Guessing guessing;
  size_t paused = 0;  // how many of its latest tokens are the pause's
  std::optional<Branch> branch;

  SequenceId owner() const { return branch ? branch->trunk : id; }
  bool reads_every_row() const { return task.embeds || (task.scores_prompt && !has_written); }
  bool is_writing() const { return has_written && history.pending() == 1; }
  int room_for_draft() const { return branch ? 0 : static_cast<int>(most_tokens - history.tokens.size()) - 1; }
  // How many of the highest logits matter, or 0 if all may.
  int candidates() const;
  // Only the last token's row gives a result, and not in a branch. At a fork it fills `branches` instead, with
  // sequences that have no id yet.
  std::optional<Sampled> read(const Row& row, Sequences& branches);

 private:
  bool is_constrained() const { return task.constraint && task.constraint->is_active(); }
  std::optional<Sampled> write_next(const Row& row, Sequences& branches);
  std::optional<Sampled> append(Token token, std::span<const float> logits, std::optional<Regime> regime,
                                const AttentionSignals& attention);
};

}  // namespace caravan
