#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/reply_decoder.h"
#include "engine/constraint.h"
#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"

namespace caravan {

// In all of these, `decoder` is a copy of the reply's own, without stop strings.

struct ReplyGrammars {
  std::optional<Grammar> content;
  std::optional<Grammar> calls;
  std::string written;     // the content that the reply continues
  bool may_think = false;  // the reply may open its reasoning first
};

// After any reasoning, the whole reply fits one of the grammars. Throws if what is written already cannot.
std::shared_ptr<Constraint> constrain_reply(ReplyDecoder decoder, const ReplyGrammars& grammars,
                                            const std::shared_ptr<const TokenIndex>& tokens);

// The reply is free until a call opens, and then goes on as `opened_calls` does.
std::shared_ptr<Constraint> constrain_calls(ReplyDecoder decoder, Matcher opened_calls, bool is_parallel);

struct ChannelGrammars {
  Grammar header;
  std::optional<Grammar> content;
  bool is_bound = false;  // the reply cannot end in its reasoning
};

// In gpt-oss's format: every header and call fits its grammar, as does the answer if it has one. The rest is free.
std::shared_ptr<Constraint> constrain_channels(ReplyDecoder decoder, ChannelGrammars grammars,
                                               std::shared_ptr<const TokenIndex> tokens);

std::shared_ptr<Constraint> forbid_token(Token token);

}  // namespace caravan
