#pragma once

#include <span>

#include "engine/sequence.h"

namespace caravan {

// Guesses the next tokens of writing sequences, to be checked in the same step as their last. A guess is kept only if
// it equals the token that is sampled there, so drafts change the speed and never the text.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Fills `draft` for any of `writers`, with at most Sequence::room_for_draft each and `spare_rows` in all. The batch
  // has `rows` without them.
  virtual void propose(std::span<Sequence* const> writers, int rows, int spare_rows) = 0;
  // A step that read no prompt.
  virtual void observe(int rows, double seconds) = 0;
};

}  // namespace caravan
