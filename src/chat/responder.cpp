#include "chat/responder.h"

#include <utility>

#include "base/error.h"
#include "chat/prompt.h"

namespace caravan {

Responder::Responder(Engine& engine, Tokenizer tokenizer, std::optional<ChatTemplate> chat_template)
    : engine_(engine), tokenizer_(std::move(tokenizer)), chat_template_(std::move(chat_template)) {}

Responder::~Responder() {
  for (const auto& [sequence, running] : running_) engine_.stop(sequence);
}

SequenceId Responder::start(const Request& request) {
  const Stopwatch clock;
  validate(request);
  Prompt prompt = make_prompt(request);
  if (prompt.ids.empty()) fail("the prompt is empty, and this model has no token to start a text with; give some text");
  check_fits(prompt, engine_.context());

  const SequenceId sequence = engine_.start({.prompt = prompt.ids,
                                             .sampling = request.sampling,
                                             .max_tokens = request.max_tokens,
                                             .end_tokens = tokenizer_.special().end});
  running_.emplace(sequence, Running{.decoder = ReplyDecoder(tokenizer_, prompt.reply_start, request.stops),
                                     .reply = {.prompt_ids = std::move(prompt.ids)},
                                     .clock = clock,
                                     .prompt_ready_seconds = clock.seconds(),
                                     .max_tokens = request.max_tokens});
  return sequence;
}

std::vector<Event> Responder::step() {
  const Stopwatch clock;
  std::vector<Sampled> tokens;
  try {
    tokens = engine_.step();
  } catch (...) {
    running_.clear();
    throw;
  }
  const double seconds = clock.seconds();
  for (auto& [sequence, running] : running_) running.compute_seconds += seconds;

  std::vector<Event> events;
  for (const Sampled& sampled : tokens) {
    if (running_.contains(sampled.sequence)) events.push_back(accept(sampled));
  }
  return events;
}

std::optional<Event> Responder::cancel(SequenceId sequence) {
  const auto found = running_.find(sequence);
  if (found == running_.end()) return std::nullopt;
  return make_event(sequence, found->second.decoder.flush(), FinishReason::cancelled);
}

Prompt Responder::make_prompt(const Request& request) const {
  if (const auto* raw = std::get_if<RawText>(&request.input)) return raw_prompt(tokenizer_, {.text = raw->text});
  if (!chat_template_) fail("this model has no chat template; give one with --chat-template, or send raw text");
  return chat_prompt(tokenizer_, *chat_template_, std::get<Conversation>(request.input));
}

Event Responder::accept(const Sampled& sampled) {
  Running& running = running_.at(sampled.sequence);
  Reply& reply = running.reply;
  const double now = running.clock.seconds();
  if (reply.ids.empty()) {
    reply.reused_tokens = sampled.reused_tokens;
    reply.first_token_seconds = now;
    reply.prefill_seconds = now - running.prompt_ready_seconds;
  }
  reply.decode_seconds = now - reply.first_token_seconds;
  reply.ids.push_back(sampled.token);

  Delta delta = running.decoder.push(sampled.token, sampled.finish != Finish::none);
  std::optional<FinishReason> finish;
  if (running.decoder.stopped()) {
    finish = FinishReason::stop_string;
  } else if (sampled.finish == Finish::end_token) {
    finish = FinishReason::end_token;
  } else if (sampled.finish == Finish::length) {
    finish = std::ssize(reply.ids) == running.max_tokens ? FinishReason::max_tokens : FinishReason::context_full;
  }
  return make_event(sampled.sequence, std::move(delta), finish);
}

Event Responder::make_event(SequenceId sequence, Delta delta, std::optional<FinishReason> finish) {
  Running& running = running_.at(sequence);
  running.reply.reasoning += delta.reasoning;
  running.reply.text += delta.text;
  Event event{sequence, std::move(delta), std::exchange(running.compute_seconds, 0)};
  if (finish) {
    running.reply.finish_reason = *finish;
    event.reply = std::move(running.reply);
    running_.erase(sequence);
    engine_.stop(sequence);
  }
  return event;
}

}  // namespace caravan
