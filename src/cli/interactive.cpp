#include "cli/interactive.h"

#include <utility>

#include "base/log.h"
#include "base/terminal.h"
#include "chat/prompt.h"
#include "chat/text_streams.h"
#include "cli/answer.h"
#include "cli/line_editor.h"
#include "cli/output.h"

namespace caravan {
namespace {

constexpr std::string_view kHelp = "Ctrl-C stops an answer, /clear starts over, and Ctrl-D or /bye leaves.";

// The conversation after one more turn. The engine finds the earlier turns in its cache by their tokens.
Conversation take_turn(LoadedModel& model, Conversation conversation, const std::string& line, Request request,
                       const AnswerOptions& options) {
  const int context = model.engine().context();
  conversation.push_back({"user", line});
  const int dropped =
      drop_oldest_turns(conversation, model.tokenizer(), *model.chat_template(), context, request.max_tokens);
  if (dropped > 0) {
    check_fits(chat_prompt(model.tokenizer(), *model.chat_template(), conversation), context);
    log_info("The chat has outgrown its context of {} tokens: dropped the oldest {}.", context,
             dropped == 1 ? "turn" : fmt::format("{} turns", dropped));
  }
  request.input = conversation;
  ScoredReply reply = std::move(answer(model, std::move(request), options).front());
  if (reply.text.empty() && reply.finish_reason == FinishReason::cancelled) {
    conversation.pop_back();
  } else {
    conversation.push_back({"assistant", std::move(reply.text)});
  }
  return conversation;
}

}  // namespace

void chat(LoadedModel& model, const RunArguments& arguments) {
  const bool templated = uses_chat_template(model, arguments);
  Conversation conversation = opening(arguments);
  InterruptCatcher interrupts;
  AnswerOptions options{.stats = arguments.stats, .colours = starts_colouring(arguments)};
  options.interrupted = [&] { return interrupts.take(); };
  LineEditor editor;
  log_info("{}", kHelp);

  while (true) {
    interrupts.take();
    const std::optional<std::string> line = editor.read();
    const bool interrupted = interrupts.take();
    if (!line) {
      write_aside("\n");
      if (interrupted) continue;
      return;
    }
    // Only a whole line is a command, so a question may begin with a path.
    const std::string_view typed = trimmed(*line);
    if (typed.empty()) continue;
    if (typed == "/bye" || typed == "/exit") return;
    if (typed == "/clear") conversation = opening(arguments);
    if (typed == "/clear" || typed == "/help") {
      write_aside(fmt::format("{}\n\n", typed == "/help" ? kHelp : "The chat starts over."));
      continue;
    }
    try {
      Request request = arguments.request;
      if (templated) {
        conversation = take_turn(model, conversation, *line, std::move(request), options);
      } else {
        request.input = RawText{*line};
        answer(model, std::move(request), options);
      }
      options.reports_load = false;
    } catch (const Error& error) {
      if (std::ferror(stdout) != 0 || model.is_broken()) throw;
      report_error(error.what());
    }
    write_aside("\n");
  }
}

}  // namespace caravan
