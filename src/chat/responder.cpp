#include "chat/responder.h"

#include <utility>

namespace caravan {

Responder::~Responder() {
  for (const auto& [sequence, running] : running_) engine_.stop(sequence);
}

SequenceId Responder::start(PreparedRequest request) {
  Running running{.decoder = std::move(request.decoder),
                  .reply = {.prompt_ids = request.generation.prompt},
                  .preparing_seconds = request.seconds,
                  .max_tokens = request.generation.max_tokens,
                  .constraint = request.generation.constraint};
  const SequenceId sequence = engine_.start(std::move(request.generation));
  running.clock = {};
  running_.emplace(sequence, std::move(running));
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
  for (Sampled& sampled : tokens) {
    if (running_.contains(sampled.sequence)) events.push_back(accept(std::move(sampled)));
  }
  for (Failure& failure : engine_.take_failures()) {
    if (running_.erase(failure.sequence) == 0) continue;
    events.push_back({.sequence = failure.sequence,
                      .failure = std::move(failure.message),
                      .is_requests_fault = failure.is_requests_fault});
  }
  return events;
}

std::optional<Event> Responder::cancel(SequenceId sequence) {
  const auto found = running_.find(sequence);
  if (found == running_.end()) return std::nullopt;
  return make_event(sequence, found->second.decoder.flush(), FinishReason::cancelled);
}

Event Responder::accept(Sampled sampled) {
  Running& running = running_.at(sampled.sequence);
  Reply& reply = running.reply;
  const double now = running.clock.seconds();
  if (reply.ids.empty()) {
    reply.reused_tokens = sampled.reused_tokens;
    reply.first_token_seconds = running.preparing_seconds + now;
    reply.prefill_seconds = now;
  }
  if (!sampled.embedding.empty()) {
    reply.embedding = std::move(sampled.embedding);
    return make_event(sampled.sequence, {}, FinishReason::end_token);
  }
  reply.decode_seconds = now - reply.prefill_seconds;
  reply.ids.push_back(sampled.token);
  if (sampled.was_drafted) ++reply.drafted_tokens;

  Delta delta = running.decoder.push(sampled.token, sampled.finish != Finish::none);
  std::optional<FinishReason> finish;
  if (running.decoder.stopped()) {
    finish = FinishReason::stop_string;
    reply.stop_string = running.decoder.stop_string();
  } else if (sampled.finish == Finish::end_token) {
    finish = FinishReason::end_token;
  } else if (sampled.finish == Finish::length) {
    finish = std::ssize(reply.ids) == running.max_tokens ? FinishReason::max_tokens : FinishReason::context_full;
  }
  const size_t constraint_bytes = running.constraint ? running.constraint->bytes() : 0;
  Event event = make_event(sampled.sequence, std::move(delta), finish);
  event.constraint_bytes = constraint_bytes;
  event.token = sampled.token;
  event.score = std::move(sampled.score);
  event.prompt_scores = std::move(sampled.prompt_scores);
  return event;
}

Event Responder::make_event(SequenceId sequence, Delta delta, std::optional<FinishReason> finish) {
  Running& running = running_.at(sequence);
  running.reply.reasoning += delta.reasoning;
  running.reply.text += delta.text;
  std::vector<ToolCall>& calls = running.reply.calls;
  for (const auto& [index, piece] : delta.calls) {
    if (index == std::ssize(calls)) calls.push_back({piece.id, piece.name});
    calls.at(index).arguments += piece.arguments;
  }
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
