#pragma once

#include <string>

#include "chat/dialects/json_text.h"

namespace caravan::dialects {

enum class Dialect { openai, anthropic, ollama };

enum class Cause { other, context_exceeded, unknown_model };

struct Problem {
  int status = 500;  // as in HTTP, which every dialect's kinds of error follow
  std::string message;
  Cause cause = Cause::other;
  std::string field;  // may be empty
};

JsonText error_body(Dialect dialect, const Problem& problem);

}  // namespace caravan::dialects
