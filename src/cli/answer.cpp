#include "cli/answer.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/terminal.h"
#include "chat/responder.h"
#include "cli/output.h"

namespace caravan {
namespace {

// Shows one reply: its text on standard output, and its reasoning on standard error.
class ReplyView {
 public:
  void show(const Delta& delta) {
    if (!delta.reasoning.empty() && verbosity() > Verbosity::quiet) {
      if (!std::exchange(thinking_, true)) write_aside("Thinking: ");
      write_aside(delta.reasoning);
    }
    if (delta.text.empty()) return;
    end_reasoning();
    write_output(delta.text);
    line_open_ = !delta.text.ends_with('\n');
  }

  void finish() {
    end_reasoning();
    if (std::exchange(line_open_, false)) write_output("\n");
  }

 private:
  void end_reasoning() {
    if (std::exchange(thinking_, false)) write_aside("\n\n");
  }

  bool thinking_ = false;
  bool line_open_ = false;
};

class Samples {
 public:
  Samples(LoadedModel& model, Request request, const AnswerOptions& options)
      : model_(model), responder_(model.engine()), options_(options), replies_(options.samples) {
    const Preparer preparer(model.tokenizer(),
                            std::holds_alternative<RawText>(request.input) ? std::nullopt : model.chat_template());
    for (; sequences_.size() < replies_.size(); ++request.sampling.seed)
      sequences_.push_back(responder_.start(preparer.prepare(request, model.engine().context())));
    traffic_ = model.traffic();
  }

  std::vector<Reply> run() {
    while (!responder_.idle()) {
      if (options_.interrupted && options_.interrupted()) {
        cancel();
      } else {
        step();
      }
    }
    if (!failure_.empty()) throw Error(failure_);
    return std::move(replies_);
  }

 private:
  void step() {
    std::vector<Event> events = responder_.step();
    if (events.empty()) return;
    const double compute_seconds = events.front().compute_seconds;
    for (Event& event : events) accept(event);
    if (options_.stats) print_stats(compute_seconds);
  }

  void cancel() {
    for (const SequenceId sequence : sequences_) {
      if (std::optional<Event> event = responder_.cancel(sequence)) accept(*event);
    }
  }

  void accept(Event& event) {
    if (failure_.empty()) failure_ = event.failure;
    const size_t index = std::find(sequences_.begin(), sequences_.end(), event.sequence) - sequences_.begin();
    if (index == 0 && options_.show) {
      view_.show(event.delta);
      if (event.reply) view_.finish();
    }
    if (event.reply) replies_[index] = std::move(*event.reply);
  }

  void print_stats(double step_seconds) {
    if (options_.show && is_terminal(stdout)) view_.finish();
    const Traffic traffic = model_.traffic() - traffic_;
    write_aside(
        fmt::format("token {}: total {:.2f} ms, compute {:.2f} ms, transfer {:.2f} ms, sent {} B, received {} B\n",
                    ++steps_, since_token_.seconds() * 1e3, (step_seconds - traffic.seconds) * 1e3,
                    traffic.seconds * 1e3, traffic.sent_bytes, traffic.received_bytes));
    traffic_ = model_.traffic();
    since_token_ = {};
  }

  const LoadedModel& model_;
  Responder responder_;
  const AnswerOptions& options_;
  std::vector<SequenceId> sequences_;
  std::vector<Reply> replies_;
  std::string failure_;
  ReplyView view_;
  Stopwatch since_token_;
  Traffic traffic_;  // at the last token
  int steps_ = 0;
};

const Reply& longest(std::span<const Reply> replies) {
  return *std::max_element(replies.begin(), replies.end(),
                           [](const Reply& a, const Reply& b) { return a.decode_seconds < b.decode_seconds; });
}

double rate(int64_t count, double seconds) { return seconds > 0 ? static_cast<double>(count) / seconds : 0; }

void log_figures(LoadedModel& model, std::span<const Reply> replies, uint64_t seed) {
  const Reply& first = replies.front();
  if (first.ids.empty()) return;
  size_t written = 0;
  for (const Reply& reply : replies) written += reply.ids.size();
  if (std::any_of(replies.begin(), replies.end(),
                  [](const Reply& reply) { return reply.finish_reason == FinishReason::context_full; })) {
    log_info("The answer was cut off where the context of {} tokens ends; raise --context for more.",
             model.engine().context());
  }
  for (const Reply& reply : replies) {
    log_detail("prompt {} tokens, {} reused from the cache", reply.prompt_ids.size(), reply.reused_tokens);
  }
  // Each step reads the weights once, however many samples it serves.
  const double steps_per_second = rate(std::ssize(longest(replies).ids) - 1, longest(replies).decode_seconds);
  log_info(
      "load {:.2f} s, first token {:.2f} s, prefill {:.1f} tokens/s ({}), decode {:.1f} tokens/s ({}), {:.1f} GB/s, "
      "seed {}",
      model.load_seconds(), first.first_token_seconds, prefill_rate(replies),
      first.prompt_ids.size() - first.reused_tokens, decode_rate(replies), written,
      steps_per_second * static_cast<double>(model.weight_bytes_per_token()) / 1e9, seed);
}

}  // namespace

bool uses_chat_template(LoadedModel& model, const RunArguments& arguments) {
  if (arguments.raw) return false;
  if (model.chat_template()) return true;
  if (arguments.system) fail("--system needs a chat template, and this model has none; give one with --chat-template");
  log_info("This model has no chat template, so it completes raw text.");
  return false;
}

Conversation opening(const RunArguments& arguments) {
  return arguments.system ? Conversation{{"system", *arguments.system}} : Conversation{};
}

std::vector<Reply> answer(LoadedModel& model, Request request, const AnswerOptions& options) {
  const uint64_t seed = request.sampling.seed;
  std::vector<Reply> replies = Samples(model, std::move(request), options).run();
  for (size_t index = 1; options.show && index < replies.size(); ++index) {
    write_output(fmt::format("\n--- sample {} (seed {}) ---\n", index + 1, seed + index));
    ReplyView view;
    view.show({replies[index].reasoning, replies[index].text});
    view.finish();
  }
  log_figures(model, replies, seed);
  return replies;
}

double prefill_rate(std::span<const Reply> replies) {
  const Reply& first = replies.front();
  return rate(std::ssize(first.prompt_ids) - first.reused_tokens, first.prefill_seconds);
}

double decode_rate(std::span<const Reply> replies) {
  int64_t decoded = 0;
  for (const Reply& reply : replies) decoded += std::max<int64_t>(0, std::ssize(reply.ids) - 1);
  return rate(decoded, longest(replies).decode_seconds);
}

}  // namespace caravan
