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

std::shared_ptr<Constraint> forbid_token(Token token);

}  // namespace caravan
