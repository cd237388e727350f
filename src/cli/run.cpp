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

JsonResult describe(const Reply& reply, uint64_t seed) {
  const bool cut = reply.finish_reason == FinishReason::max_tokens || reply.finish_reason == FinishReason::context_full;
  JsonResult result;
  result.text("text", reply.text);
  if (!reply.reasoning.empty()) result.text("reasoning", reply.reasoning);
  result.ids("ids", reply.ids);
  result.text("finish_reason", cut ? "length" : "stop");
  result.count("seed", seed);
  return result;
}

void print_json(const LoadedModel& model, std::span<const Reply> replies, uint64_t seed) {
  JsonResult result = describe(replies.front(), seed);
  result.ids("prompt_ids", replies.front().prompt_ids);
  result.text("device", model.device());
  result.cluster(model.cluster());
  result.real("prefill_tps", prefill_rate(replies));
  result.real("decode_tps", decode_rate(replies));
  if (replies.size() > 1) {
    for (const Reply& reply : replies) result.append("samples", describe(reply, seed++));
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
  const std::vector<Reply> replies =
      answer(model, std::move(request), {.samples = arguments.samples, .show = !common.json, .stats = arguments.stats});
  if (arguments.schema && std::ranges::any_of(replies, stopped_early)) {
    log_info("The answer was stopped before its end, so it may not fit the schema.");
  }
  if (common.json) print_json(model, replies, arguments.request.sampling.seed);
}

}  // namespace caravan
