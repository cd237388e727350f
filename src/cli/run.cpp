#include <algorithm>
#include <chrono>

#include "base/encoding.h"
#include "base/log.h"
#include "base/terminal.h"
#include "chat/text_streams.h"
#include "cli/answer.h"
#include "cli/commands.h"
#include "cli/interactive.h"
#include "cli/json_result.h"
#include "text/grammar/schema.h"

namespace caravan {
namespace {

constexpr int kAlternatives = 5;  // of each token in JSON

void check_arguments(const CommonArguments& common, const RunArguments& arguments, bool interactive) {
  try {
    validate(arguments.request);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  for (const auto& [name, text] : {std::pair("PROMPT", arguments.prompt), std::pair("--system", arguments.system)}) {
    if (text && Utf8Stream().push(*text, true) != *text) throw UsageError(fmt::format("{} is not UTF-8 text", name));
  }
  if (interactive && (common.json || arguments.samples > 1)) {
    throw UsageError(fmt::format("{} needs a PROMPT or piped input", common.json ? "--json" : "--samples"));
  }
}

std::string read_piped_text() { return with_plain_line_ends(decode_text(read_input(kInputLimit), "standard input")); }

// Programs often pass on a standard input that nobody writes to or closes, so it gets only a moment to speak, unless
// the user is known to have piped a command in.
std::string input_after_prompt() {
  if (is_terminal(stdin)) return {};
  if (follows_a_typed_command() || input_is_ready(std::chrono::milliseconds(200))) return read_piped_text();
  log_info("Standard input has sent nothing, so PROMPT is answered alone. To wait for it, pipe PROMPT in as well.");
  return {};
}

std::string whole_prompt(const std::optional<std::string>& prompt, std::string piped, bool templated) {
  if (templated) piped.erase(piped.find_last_not_of("\r\n") + 1);  // as a shell's $(...) does
  if (!prompt || prompt->empty()) return piped;
  if (piped.empty()) return *prompt;
  log_info("Added {} bytes from standard input after PROMPT.", piped.size());
  return *prompt + "\n\n" + piped;
}

bool stopped_early(const Reply& reply) { return reply.finish_reason != FinishReason::end_token; }

JsonResult describe(const Alternative& choice, const Tokenizer& tokenizer) {
  JsonResult result;
  result.count("id", choice.token);
  result.text("text", Utf8Stream().push(tokenizer.piece(choice.token), true));
  result.real("logprob", choice.logprob);
  return result;
}

JsonResult describe(const AttentionSignals& attention) {
  JsonResult result;
  result.real("entropy", attention.entropy);
  result.real("spread", attention.spread);
  result.real("disagreement", attention.disagreement);
  result.real("strength", attention.strength);
  return result;
}

JsonResult describe(const TokenScore& score, const Tokenizer& tokenizer) {
  JsonResult result = describe(Alternative{score.token, score.logprob}, tokenizer);
  result.real("entropy", score.uncertainty.entropy);
  result.real("varentropy", score.uncertainty.varentropy);
  if (score.regime) {
    result.text("regime", name_of(*score.regime));
    result.object("attention", describe(score.attention));
  }
  result.start_list("alternatives");
  for (const Alternative& other : score.alternatives) result.append("alternatives", describe(other, tokenizer));
  return result;
}

JsonResult describe(const ScoredReply& reply, uint64_t seed, const Tokenizer& tokenizer) {
  const bool cut = reply.finish_reason == FinishReason::max_tokens || reply.finish_reason == FinishReason::context_full;
  JsonResult result;
  result.text("text", reply.text);
  if (!reply.reasoning.empty()) result.text("reasoning", reply.reasoning);
  result.ids("ids", reply.ids);
  result.text("finish_reason", cut ? "length" : "stop");
  result.count("seed", seed);
  for (const TokenScore& score : reply.scores) result.append("tokens", describe(score, tokenizer));
  return result;
}

void print_json(LoadedModel& model, std::span<const ScoredReply> replies, uint64_t seed) {
  JsonResult result = describe(replies.front(), seed, model.tokenizer());
  result.ids("prompt_ids", replies.front().prompt_ids);
  int drafted = 0;
  for (const ScoredReply& reply : replies) drafted += reply.drafted_tokens;
  result.count("drafted_tokens", drafted);
  result.text("device", model.device());
  result.cluster(model.cluster());
  result.real("prefill_tps", prefill_rate(replies));
  result.real("decode_tps", decode_rate(replies));
  if (replies.size() > 1) {
    for (const ScoredReply& reply : replies) result.append("samples", describe(reply, seed++, model.tokenizer()));
  }
  result.print();
}

}  // namespace

void run_command(const CommonArguments& common, const RunArguments& given) {
  RunArguments arguments = given;
  const bool interactive = !arguments.prompt && is_terminal(stdin);
  check_arguments(common, arguments, interactive);
  if (arguments.schema) arguments.request.schema = read_schema_file(*arguments.schema);
  std::string piped;
  if (!arguments.prompt && !interactive) {
    piped = read_piped_text();
    if (piped.empty()) throw UsageError("standard input is empty; give a PROMPT, or run in a terminal to chat");
  }

  LoadOptions options = common.load;
  options.sequences = arguments.samples;
  options.needs_text = true;
  options.constrains = arguments.schema.has_value();
  LoadedModel model(common.model, options);
  if (interactive) return chat(model, arguments);

  if (arguments.prompt) piped = input_after_prompt();
  const bool templated = uses_chat_template(model, arguments);
  std::string prompt = whole_prompt(arguments.prompt, std::move(piped), templated);
  Request request = arguments.request;
  if (templated) {
    Conversation conversation = opening(arguments);
    conversation.push_back({"user", std::move(prompt)});
    request.input = std::move(conversation);
  } else {
    request.input = RawText{std::move(prompt)};
  }
  if (common.json && (arguments.uncertainty || request.sampling.entropy)) request.alternatives = kAlternatives;
  const AnswerOptions how{.samples = arguments.samples,
                          .show = !common.json,
                          .stats = arguments.stats,
                          .colours = !common.json && starts_colouring(arguments)};
  const std::vector<ScoredReply> replies = answer(model, std::move(request), how);
  if (arguments.schema && std::ranges::any_of(replies, stopped_early)) {
    log_info("The answer was stopped before its end, so it may not fit the schema.");
  }
  if (common.json) print_json(model, replies, arguments.request.sampling.seed);
}

}  // namespace caravan
