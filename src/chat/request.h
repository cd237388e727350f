#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/token.h"
#include "engine/engine.h"
#include "engine/sampler.h"

namespace caravan {

struct Message {
  std::string role;
  std::string content;
};

using Conversation = std::vector<Message>;

// Text to continue, with no chat template. Special tokens in it are parsed.
struct RawText {
  std::string text;
};

struct Request {
  std::variant<Conversation, RawText> input;
  Sampling sampling;
  std::optional<int> max_tokens;
  std::vector<std::string> stops;  // matched in the content, not in the reasoning
};

// Throws, naming the setting, if one is out of range. Needs no model.
void validate(const Request& request);

// What one token adds to a reply. Both texts are valid UTF-8, and either may be empty.
struct Delta {
  std::string reasoning;
  std::string text;
};

enum class FinishReason { end_token, stop_string, max_tokens, context_full, cancelled };

struct Reply {
  FinishReason finish_reason = FinishReason::cancelled;
  std::string reasoning;  // the deltas, joined
  std::string text;
  std::vector<Token> prompt_ids;
  std::vector<Token> ids;  // every sampled token, with the end token if there was one
  int reused_tokens = 0;   // of the prompt, from the cache
  double first_token_seconds = 0;
  double prefill_seconds = 0;  // the same less the time to render and tokenize the prompt
  double decode_seconds = 0;   // from the first token to the last
};

// One for each sampled token, and one when a request is cancelled.
struct Event {
  SequenceId sequence = 0;
  Delta delta;
  double compute_seconds = 0;  // what the engine spent since the request's previous event
  std::optional<Reply> reply;  // in the request's last event
};

}  // namespace caravan
