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

  bool is_bound() const { return has_shape || must_call; }
  bool forbids_calls() const { return chat && chat->tools && chat->tool_choice == ToolChoice::none && tools.empty(); }

  const Chat* chat;
  bool has_shape;  // of its content
  std::vector<Tool> tools;
  bool must_call = false;
  bool is_parallel = false;
};

Grammar content_grammar(const Request& request) {
  return Grammar::from_gbnf(request.schema ? schema_to_gbnf(*request.schema) : request.grammar);
}

ReplyExtras reply_extras(const ReplyRules& rules, const Prompt& prompt, ToolFormat format) {
  ReplyExtras extras{.calls = {.syntax = syntax_of(format), .only_first = rules.has_shape},
                     .is_wrapped = prompt.wraps_response && !rules.is_bound(),
                     .end_tokens = prompt.more_end_tokens,
                     .reasoning_tags = prompt.reasoning_tags};
  for (const Tool& tool : rules.tools) {
    extras.calls.names.push_back(tool.name);
    if (extras.calls.syntax.notation == Notation::xml) extras.calls.types.push_back(parameter_types(tool));
  }
  // A grammar for the whole reply starts only at the closing tag.
  if (rules.is_bound() || rules.tools.empty()) extras.reasoning_tags.call_open = {};
  return extras;
}

void check_channel_tokens(const Tokenizer& tokenizer) {
  for (const std::string_view tag : {kStartTag, kChannelTag, kMessageTag, kEndTag}) {
    if (find_token(tokenizer, tag)) continue;
    fail("the chat template is in gpt-oss's format, but this model has no token {}; use the model's own template", tag);
  }
}

ChannelGrammars channel_grammars(const Request& request, const ReplyRules& rules, const Tokenizer& tokenizer,
                                 bool may_think) {
  const Channels channels{
      .reasoning = may_think, .preamble = !rules.is_bound() && !rules.tools.empty(), .answer = !rules.must_call};
  ChannelGrammars grammars{.header = header_grammar(rules.tools, channels, tokenizer), .is_bound = rules.is_bound()};
  if (rules.has_shape && !rules.must_call) grammars.content = content_grammar(request);
  return grammars;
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

  ReplyRules rules(request);
  const bool is_bound = rules.is_bound();
  const bool has_tools = rules.chat && rules.chat->tools && chat_template_;
  const ToolFormat format = has_tools ? chat_template_->tool_format() : ToolFormat::described;
  if (format == ToolFormat::harmony && made.reply_start != ReplyStart::header) {
    if (rules.must_call) fail("this model cannot call a tool from a message that it continues; leave out tool_choice");
    rules.tools.clear();
  }
  const ReplyExtras extras = reply_extras(rules, made, format);
  const CallSyntax& syntax = extras.calls.syntax;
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
  if (start == ReplyStart::header) {
    check_channel_tokens(tokenizer_);
    if (is_bound || has_tools || !made.may_think) {
      generation.constraint =
          constrain_channels(follower, channel_grammars(request, rules, tokenizer_, made.may_think), token_index());
    }
  } else if (is_bound) {
    ReplyGrammars grammars{.written = std::move(made.continued), .may_think = made.may_think};
    if (!rules.must_call) grammars.content = content_grammar(request);
    if (!rules.tools.empty()) grammars.calls = calls();
    generation.constraint = constrain_reply(follower, grammars, token_index());
  } else if (!rules.tools.empty()) {
    generation.constraint = constrain_calls(follower, Matcher(calls(), token_index()), rules.is_parallel);
  } else if (rules.forbids_calls() && !syntax.open.empty()) {
    if (const std::optional<Token> tag = find_token(tokenizer_, syntax.open))
      generation.constraint = forbid_token(*tag);
  }
  return {std::move(generation), ReplyDecoder(tokenizer_, start, request.stops, extras), clock.seconds()};
}

}  // namespace caravan
