#pragma once

#include <span>

#include "base/token.h"

namespace caravan {

// The logit of a token that must not be drawn.
inline constexpr float kForbidden = -1e30F;

// Says which tokens may come next in one sequence. One that throws ends that sequence alone.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // While false, any token may come next, and `mask` is not called.
  virtual bool is_active() const { return true; }
  // Sets the logits of all other tokens to kForbidden. At least one must be left.
  virtual void mask(std::span<float> logits) = 0;
  // Called with each token that is drawn.
  virtual void accept(Token token) = 0;
  // About how much memory it holds now.
  virtual size_t bytes() const { return 0; }
};

}  // namespace caravan
