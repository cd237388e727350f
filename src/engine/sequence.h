#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/generation.h"
#include "engine/kv_store.h"

namespace caravan {

// A generation under way, and what it makes of the model's rows.
struct Sequence {
  SequenceId id = 0;
  History history;
  Generation task;  // without its prompt
  size_t most_tokens = 0;

  int reused_tokens = 0;
  bool has_run = false;      // some batch has held rows of it
  bool has_written = false;  // a token
  bool is_awaited = false;   // the row of its last token is in flight

  // For a prompt whose every row counts. A replay brings some again.
  int rows_read = 0;
  std::vector<TokenScore> prompt_scores;
  std::vector<double> hidden_sum;

  bool reads_every_row() const { return task.embeds || (task.scores_prompt && !has_written); }
  // How many of the highest logits matter, or 0 if all may.
  int candidates() const;
  // Takes the readout at `position`, which it may overwrite. Only the last token's gives a result.
  std::optional<Sampled> read(int position, std::span<float> row);

 private:
  bool is_constrained() const { return task.constraint && task.constraint->is_active(); }
  Sampled write_next(std::span<float> logits);
};

}  // namespace caravan
