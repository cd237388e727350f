#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json.h"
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

// Ids to continue, taken as they are.
struct RawIds {
  std::vector<Token> ids;
};

// The gap between two texts, for a model with tokens for that.
struct Infill {
  std::string prefix;
  std::string suffix;
};

enum class ToolChoice { automatic, none, required };

// A conversation in OpenAI's form.
struct Chat {
  std::shared_ptr<const Json> messages;
  std::shared_ptr<const Json> tools;  // an array of {"type": "function", "function": ...}; may be null
  ToolChoice tool_choice = ToolChoice::automatic;
  std::string forced_tool;  // if not empty, the reply is a call of this one
  bool parallel_calls = true;
  std::optional<bool> thinks;             // empty leaves it to the template
  std::string reasoning_effort;           // likewise
  std::shared_ptr<const Json> variables;  // an object of more for the template; may be null
  bool continues = false;                 // the reply goes on from the last message, which is the assistant's
};

struct Request {
  std::variant<Conversation, Chat, RawText, RawIds, Infill> input;
  Sampling sampling;
  std::optional<int> max_tokens;
  std::vector<std::string> stops;      // matched in the content, not in the reasoning
  std::shared_ptr<const Json> schema;  // that the content must fit; may be null
  std::string grammar;                 // the same, in GBNF
  std::optional<int> alternatives;     // if set, each token comes with its log-probability and this many of the best
  bool scores_prompt = false;          // and so does each token of the prompt but the first
  bool embeds = false;                 // the reply is the prompt's embedding, and nothing is written
};

// Throws, naming the setting, if one is out of range. Needs no model.
void validate(const Request& request);

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // a JSON object, unless the reply was cut off inside it
};

// A call's first piece has its id and name, and no later one does.
struct CallDelta {
  int index = 0;
  ToolCall piece;
};

// What one token adds to a reply, in this order. All texts are valid UTF-8, and any may be empty.
struct Delta {
  std::string reasoning;
  std::string text;
  std::vector<CallDelta> calls;
};

enum class FinishReason { end_token, stop_string, max_tokens, context_full, cancelled };

struct Reply {
  FinishReason finish_reason = FinishReason::cancelled;
  std::string reasoning;  // the deltas, joined
  std::string text;
  std::vector<ToolCall> calls;
  std::string stop_string;       // the one that was met
  std::vector<float> embedding;  // of length 1
  std::vector<Token> prompt_ids;
  std::vector<Token> ids;  // every sampled token, with the end token if there was one
  int reused_tokens = 0;   // of the prompt, from the cache
  int drafted_tokens = 0;  // of the reply, which cost no step of their own
  double first_token_seconds = 0;
  double prefill_seconds = 0;  // the same less the time to render and tokenize the prompt
  double decode_seconds = 0;   // from the first token to the last
};

// One for each sampled token, and one when a request is cancelled.
struct Event {
  SequenceId sequence = 0;
  Delta delta;
  double compute_seconds = 0;             // what the engine spent since the request's previous event
  std::optional<Reply> reply;             // in the request's last event
  std::optional<TokenScore> score;        // of this event's token, if `alternatives` was set
  std::vector<TokenScore> prompt_scores;  // in the first event
  Token token = -1;                       // the one that was sampled, if any
  std::string failure;                    // if not empty, the request has ended without a reply
  bool is_requests_fault = false;         // of that failure
  size_t constraint_bytes = 0;            // the memory that the request's constraint holds now
};

}  // namespace caravan
