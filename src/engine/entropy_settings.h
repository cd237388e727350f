#pragma once

#include <string>
#include <vector>

#include "base/token.h"

namespace caravan {

struct EntropySettings {
  std::string pause_text = " ...";
  std::vector<Token> pause;  // that text, for the model at hand; with none, a pause is never inserted
  int branches = 1;          // with more, a fork runs that many tokens forward and keeps the best
  int branch_steps = 4;      // tokens in a branch, with its first
};

}  // namespace caravan
