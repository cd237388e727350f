#pragma once

#include <functional>
#include <span>
#include <vector>

#include "chat/request.h"
#include "cli/commands.h"
#include "runtime/loaded_model.h"

// What a single answer and a chat share: running a request, showing it, and the figures after it.

namespace caravan {

// Whether prompts go through a chat template. Says so if the model has none, and then refuses a system prompt.
bool uses_chat_template(LoadedModel& model, const RunArguments& arguments);
// A conversation that holds only the system prompt, if there is one.
Conversation opening(const RunArguments& arguments);

// Whether answers are coloured by their entropy. Prints the legend, or why --uncertainty can show nothing.
bool starts_colouring(const RunArguments& arguments);

struct AnswerOptions {
  int samples = 1;  // sample i has the request's seed plus i
  bool show = true;
  bool stats = false;
  bool colours = false;
  bool reports_load = true;
  std::function<bool()> interrupted;  // asked between steps, if set
};

struct ScoredReply : Reply {
  std::vector<TokenScore> scores;  // one for each of `ids`, if the request asks for alternatives
};

// One for each sample. The first is shown as it is written, and the others after it.
std::vector<ScoredReply> answer(LoadedModel& model, Request request, const AnswerOptions& options);

// In tokens per second, for all the replies together; 0 if there was nothing to time.
double prefill_rate(std::span<const ScoredReply> replies);
double decode_rate(std::span<const ScoredReply> replies);

}  // namespace caravan
