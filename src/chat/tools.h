#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "chat/call_syntax.h"
#include "chat/request.h"
#include "text/grammar/grammar.h"
#include "text/tokenizer.h"

namespace caravan {

inline constexpr size_t kMaxTools = 512;
inline constexpr size_t kMaxToolNameBytes = 128;

// Part of a Chat, which must outlive it.
struct Tool {
  std::string name;
  const Json* parameters = nullptr;
  bool is_strict = false;
};

// The tools that the reply may call. Throws, naming the place, if a tool is malformed or the choice cannot be met.
std::vector<Tool> callable_tools(const Chat& chat);

// The object that a JSON text is, or holds in a string. Empty if it has none.
std::optional<std::string> arguments_in(std::string_view json);

// GBNF for `tag`: its token if the vocabulary has one, and otherwise its text.
std::string tag_rule(const Tokenizer& tokenizer, std::string_view tag);

PropertyTypes parameter_types(const Tool& tool);

struct CallGrammarOptions {
  bool is_opened = false;  // the first tag has been written
  bool is_parallel = false;
};

// For calls and nothing else. Throws if a strict tool's parameters cannot be enforced.
Grammar call_grammar(const std::vector<Tool>& tools, const CallSyntax& syntax, const Tokenizer& tokenizer,
                     const CallGrammarOptions& options);

// What a reply in gpt-oss's format may hold beside a call.
struct Channels {
  bool reasoning = true;
  bool preamble = true;
  bool answer = true;
};

// For one message's header, from its <|start|> on, and for its text too if that is a call. Throws as above.
Grammar header_grammar(const std::vector<Tool>& tools, const Channels& channels, const Tokenizer& tokenizer);

}  // namespace caravan
