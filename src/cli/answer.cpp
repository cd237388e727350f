#include "cli/answer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/terminal.h"
#include "chat/responder.h"
#include "cli/entropy_colours.h"
#include "cli/output.h"

namespace caravan {
namespace {

// Shows one reply: its text on standard output, and its reasoning on standard error.
class ReplyView {
 public:
  ReplyView(const Tokenizer& tokenizer, bool is_coloured) : tokenizer_(tokenizer), is_coloured_(is_coloured) {}

  void show(const Event& event) {
    if (is_coloured_ && event.score && !tokenizer_.is_control(event.score->token))
      colours_.add_token(tokenizer_.piece(event.score->token), event.score->uncertainty.entropy);
    show(event.delta);
    if (event.reply) finish();
  }

  void finish() {
    end_reasoning();
    if (std::exchange(line_open_, false)) write_output("\n");
  }

 private:
  void show(const Delta& delta) {
    const std::vector<EntropyColours::Run> reasoning = runs_of(delta.reasoning);
    if (!delta.reasoning.empty() && verbosity() > Verbosity::quiet) {
      if (!std::exchange(thinking_, true)) write_aside("Thinking: ");
      for (const auto& [text, colour] : reasoning) write_aside(text, colour);
    }
    if (delta.text.empty()) return;
    end_reasoning();
    for (const auto& [text, colour] : runs_of(delta.text)) write_output(text, colour);
    line_open_ = !delta.text.ends_with('\n');
  }

  std::vector<EntropyColours::Run> runs_of(std::string_view text) {
    if (is_coloured_) return colours_.divide(text);
    return {{text, Colour::plain}};
  }

  void end_reasoning() {
    if (std::exchange(thinking_, false)) write_aside("\n\n");
  }

  const Tokenizer& tokenizer_;
  bool is_coloured_;
  EntropyColours colours_;
  bool thinking_ = false;
  bool line_open_ = false;
};

class Samples {
 public:
  Samples(LoadedModel& model, Request request, const AnswerOptions& options)
      : model_(model),
        responder_(model.engine()),
        options_(options),
        replies_(options.samples),
        unshown_(options.samples),
        view_(model.tokenizer(), options.colours),
        seed_(request.sampling.seed) {
    const Preparer preparer(model.tokenizer(),
                            std::holds_alternative<RawText>(request.input) ? std::nullopt : model.chat_template());
    for (; sequences_.size() < replies_.size(); ++request.sampling.seed)
      sequences_.push_back(responder_.start(preparer.prepare(request, model.engine().context())));
    traffic_ = model.traffic();
  }

  std::vector<ScoredReply> run() {
    while (!responder_.idle()) {
      if (options_.interrupted && options_.interrupted()) {
        cancel();
      } else {
        step();
      }
    }
    if (!failure_.empty()) throw Error(failure_);
    for (size_t index = 1; options_.show && index < replies_.size(); ++index) show_later_sample(index);
    return std::move(replies_);
  }

 private:
  void step() {
    std::vector<Event> events = responder_.step();
    if (events.empty()) return;
    const double compute_seconds = events.front().compute_seconds;
    std::map<SequenceId, int> counts;
    int most = 0;  // tokens for one sample
    for (Event& event : events) {
      most = std::max(most, ++counts[event.sequence]);
      accept(event);
    }
    // The first bears the step's cost.
    for (int token = 0; options_.stats && token < most; ++token) print_stats(token == 0 ? compute_seconds : 0);
  }

  void cancel() {
    for (const SequenceId sequence : sequences_) {
      if (std::optional<Event> event = responder_.cancel(sequence)) accept(*event);
    }
  }

  void accept(Event& event) {
    if (failure_.empty()) failure_ = event.failure;
    const size_t index = std::find(sequences_.begin(), sequences_.end(), event.sequence) - sequences_.begin();
    if (event.score) replies_[index].scores.push_back(*event.score);
    if (event.reply) static_cast<Reply&>(replies_[index]) = *event.reply;
    if (!options_.show) return;
    index == 0 ? view_.show(event) : unshown_[index].push_back(std::move(event));
  }

  void show_later_sample(size_t index) const {
    write_output(fmt::format("\n--- sample {} (seed {}) ---\n", index + 1, seed_ + index));
    ReplyView view(model_.tokenizer(), options_.colours);
    for (const Event& event : unshown_[index]) view.show(event);
  }

  void print_stats(double step_seconds) {
    if (options_.show && is_terminal(stdout)) view_.finish();
    const Traffic traffic = model_.traffic() - traffic_;
    write_aside(
        fmt::format("token {}: total {:.2f} ms, compute {:.2f} ms, transfer {:.2f} ms, sent {} B, received {} B\n",
                    ++tokens_, since_token_.seconds() * 1e3, (step_seconds - traffic.seconds) * 1e3,
                    traffic.seconds * 1e3, traffic.sent_bytes, traffic.received_bytes));
    traffic_ = model_.traffic();
    since_token_ = {};
  }

  LoadedModel& model_;
  Responder responder_;
  const AnswerOptions& options_;
  std::vector<SequenceId> sequences_;
  std::vector<ScoredReply> replies_;
  std::vector<std::vector<Event>> unshown_;  // of each sample but the first
  std::string failure_;
  ReplyView view_;
  uint64_t seed_;
  Stopwatch since_token_;
  Traffic traffic_;  // at the last token
  int tokens_ = 0;
};

const Reply& longest(std::span<const ScoredReply> replies) {
  return *std::max_element(replies.begin(), replies.end(),
                           [](const Reply& a, const Reply& b) { return a.decode_seconds < b.decode_seconds; });
}

double rate(int64_t count, double seconds) { return seconds > 0 ? static_cast<double>(count) / seconds : 0; }

void log_figures(LoadedModel& model, std::span<const ScoredReply> replies, uint64_t seed, bool reports_load) {
  const Reply& first = replies.front();
  if (first.ids.empty()) return;
  size_t written = 0;
  int drafted = 0;
  for (const Reply& reply : replies) {
    written += reply.ids.size();
    drafted += reply.drafted_tokens;
  }
  if (std::any_of(replies.begin(), replies.end(),
                  [](const Reply& reply) { return reply.finish_reason == FinishReason::context_full; })) {
    log_info("The answer was cut off where the context of {} tokens ends; raise --context for more.",
             model.engine().context());
  }
  for (const Reply& reply : replies) {
    log_detail("prompt {} tokens, {} reused from the cache", reply.prompt_ids.size(), reply.reused_tokens);
  }
  // Each step reads the weights once, however many samples it serves.
  const Reply& last = longest(replies);
  const double steps_per_second = rate(std::ssize(last.ids) - 1 - last.drafted_tokens, last.decode_seconds);
  log_info(
      "{}first token {:.2f} s, prefill {:.1f} tokens/s ({}), decode {:.1f} tokens/s ({}{}), {:.1f} GB/s, "
      "seed {}",
      reports_load ? fmt::format("load {:.2f} s, ", model.load_seconds()) : "", first.first_token_seconds,
      prefill_rate(replies), first.prompt_ids.size() - first.reused_tokens, decode_rate(replies), written,
      drafted > 0 ? fmt::format(", {} drafted", drafted) : "",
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

bool starts_colouring(const RunArguments& arguments) {
  if (!arguments.uncertainty) return false;
  if (!shows_colours(stdout)) {
    log_info("--uncertainty needs a terminal that shows colours, with NO_COLOR unset; add --json for the figures.");
    return false;
  }
  if (verbosity() > Verbosity::quiet) print_entropy_legend();
  return true;
}

std::vector<ScoredReply> answer(LoadedModel& model, Request request, const AnswerOptions& options) {
  const uint64_t seed = request.sampling.seed;
  if (options.colours) request.alternatives = 0;
  std::vector<ScoredReply> replies = Samples(model, std::move(request), options).run();
  log_figures(model, replies, seed, options.reports_load);
  return replies;
}

double prefill_rate(std::span<const ScoredReply> replies) {
  const Reply& first = replies.front();
  return rate(std::ssize(first.prompt_ids) - first.reused_tokens, first.prefill_seconds);
}

double decode_rate(std::span<const ScoredReply> replies) {
  int64_t decoded = 0;
  for (const Reply& reply : replies) decoded += std::max<int64_t>(0, std::ssize(reply.ids) - 1);
  return rate(decoded, longest(replies).decode_seconds);
}

}  // namespace caravan
