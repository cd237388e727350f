#include "chat/preparer.h"

#include <mutex>
#include <utility>

#include "base/stopwatch.h"
#include "chat/infill.h"
#include "chat/reply_constraint.h"
#include "chat/tools.h"
#include "text/grammar/schema.h"

namespace caravan {
namespace {

// What a request lets its reply be.
struct ReplyRules {
  explicit ReplyRules(const Request& request)
      : chat(std::get_if<Chat>(&request.input)), has_shape(request.schema || !request.grammar.empty()) {
    if (!chat) return;
    tools = callable_tools(*chat);
    must_call = !chat->forced_tool.empty() || chat->tool_choice == ToolChoice::required;
    is_parallel = chat->parallel_calls && chat->forced_tool.empty();
  }

  const Chat* chat;
  bool has_shape;  // of its content
  std::vector<Tool> tools;
  bool must_call = false;
  bool is_parallel = false;
};

Grammar content_grammar(const Request& request) {
  return Grammar::from_gbnf(request.schema ? schema_to_gbnf(*request.schema) : request.grammar);
}

}  // namespace

struct Preparer::Index {
  std::once_flag made;
  std::shared_ptr<const TokenIndex> tokens;
};

Preparer::Preparer(Tokenizer tokenizer, std::optional<ChatTemplate> chat_template)
    : tokenizer_(std::move(tokenizer)), chat_template_(std::move(chat_template)), index_(std::make_shared<Index>()) {}

const std::shared_ptr<const TokenIndex>& Preparer::token_index() const {
  std::call_once(index_->made, [&] { index_->tokens = index_tokens(tokenizer_); });
  return index_->tokens;
}

Prompt Preparer::prompt(const Request& request) const { return make_prompt(request, std::nullopt); }

Prompt Preparer::make_prompt(const Request& request, std::optional<int> context) const {
  if (const auto* raw = std::get_if<RawText>(&request.input))
    return raw_prompt(tokenizer_, {.text = raw->text}, context);
  if (const auto* raw = std::get_if<RawIds>(&request.input)) return {.ids = raw->ids};
  if (const auto* infill = std::get_if<Infill>(&request.input)) {
    if (context) check_may_fit(tokenizer_, infill->prefix + infill->suffix, *context);
    return infill_prompt(tokenizer_, *infill);
  }
  if (!chat_template_) fail("this model has no chat template; give one with --chat-template, or send raw text");
  if (const auto* chat = std::get_if<Chat>(&request.input))
    return chat_prompt(tokenizer_, *chat_template_, *chat, context);
  return chat_prompt(tokenizer_, *chat_template_, std::get<Conversation>(request.input), context);
}

PreparedRequest Preparer::prepare(const Request& request, int context) const {
  const Stopwatch clock;
  validate(request);
  Prompt made = make_prompt(request, context);
  if (made.ids.empty()) fail("the prompt is empty, and this model has no token to start a text with; give some text");
  if (!request.embeds) check_fits(made, context);  // an embedding needs no room for a reply

  const ReplyRules rules(request);
  const bool is_bound = rules.has_shape || rules.must_call;
  ReplyExtras extras{.is_wrapped = made.wraps_response && !is_bound, .end_tokens = made.more_end_tokens};
  const CallSyntax& syntax = extras.calls.syntax;
  if (rules.chat && rules.chat->tools && chat_template_) extras.calls.syntax = syntax_of(chat_template_->tool_format());
  for (const Tool& tool : rules.tools) extras.calls.names.push_back(tool.name);
  extras.calls.only_first = rules.has_shape;
  // What a grammar matched is the content, to the byte.
  const bool is_verbatim = is_bound && made.reply_start == ReplyStart::message && !made.may_think;
  const ReplyStart start = is_verbatim ? ReplyStart::answer : made.reply_start;

  Generation generation{.prompt = std::move(made.ids),
                        .sampling = request.sampling,
                        .max_tokens = request.max_tokens,
                        .end_tokens = tokenizer_.special().end,
                        .alternatives = request.scores_prompt ? request.alternatives.value_or(0) : request.alternatives,
                        .scores_prompt = request.scores_prompt,
                        .embeds = request.embeds};
  generation.end_tokens.insert(generation.end_tokens.end(), made.more_end_tokens.begin(), made.more_end_tokens.end());
  if (auto& entropy = generation.sampling.entropy) entropy->pause = encode_mid_text(tokenizer_, entropy->pause_text);
  const ReplyDecoder follower(tokenizer_, start, {}, extras);
  const auto calls = [&] { return call_grammar(rules.tools, syntax, tokenizer_, {!is_bound, rules.is_parallel}); };
  if (is_bound) {
    ReplyGrammars grammars{.written = std::move(made.continued), .may_think = made.may_think};
    if (!rules.must_call) grammars.content = content_grammar(request);
    if (!rules.tools.empty()) grammars.calls = calls();
    generation.constraint = constrain_reply(follower, grammars, token_index());
  } else if (!rules.tools.empty()) {
    generation.constraint = constrain_calls(follower, Matcher(calls(), token_index()), rules.is_parallel);
  } else if (rules.chat && rules.chat->tools && rules.chat->tool_choice == ToolChoice::none) {
    if (const std::optional<Token> tag = find_token(tokenizer_, syntax.open))
      generation.constraint = forbid_token(*tag);
  }
  return {std::move(generation), ReplyDecoder(tokenizer_, start, request.stops, extras), clock.seconds()};
}

}  // namespace caravan
