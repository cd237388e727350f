#include "chat/dialects/writer.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "chat/dialects/limits.h"

namespace caravan::dialects {

void Writer::open(Circumstances circumstances, std::span<const PreparedRequest> requests) {
  given_ = std::move(circumstances);
  for (size_t index = 0; index < requests.size(); index += given_.choices) {
    usage_.prompt += requests[index].generation.prompt.size();
  }
  on_open(requests);
}

void Writer::take(const Event& event) {
  for (const TokenScore& score : event.prompt_scores) held_scores_ += 1 + score.alternatives.size();
  if (event.score && keeps_scores()) held_scores_ += 1 + event.score->alternatives.size();
  if (held_scores_ > kMostScores) {
    fail("the answer has more than {} log-probabilities; ask for fewer, or stream a completion", kMostScores);
  }
  if (!event.delta.reasoning.empty()) ++usage_.reasoning;
  if (event.reply) {
    if (event.sequence % given_.choices == 0) usage_.cached += event.reply->reused_tokens;
    usage_.generated += event.reply->ids.size();
  }
  on_event(event);
}

void Writer::emit(JsonText value, std::string_view name) {
  if (given_.streams) frames_.push_back({std::string(name), std::move(value)});
}

JsonText Writer::score_entry(const TokenScore& score) const {
  const auto entry = [&](Token token, float logprob) {
    const std::string_view piece = given_.tokenizer->piece(token);
    return object({{"token", piece},
                   {"logprob", finite_logprob(logprob)},
                   {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}});
  };
  JsonText alternatives = array();
  for (const auto& [token, logprob] : score.alternatives) alternatives.push(entry(token, logprob));
  JsonText result = entry(score.token, score.logprob);
  result.set("entropy", score.uncertainty.entropy).set("varentropy", score.uncertainty.varentropy);
  if (score.regime) result.set("regime", name_of(*score.regime));
  return result.set("top_logprobs", alternatives);
}

const TokenScore* shown_score(const Event& event) {
  const bool is_end_token = event.reply && event.reply->finish_reason == FinishReason::end_token;
  return event.score && !is_end_token ? &*event.score : nullptr;
}

float finite_logprob(float logprob) { return std::max(-9999.0F, logprob); }

bool is_cut_off(const Reply& reply) {
  return reply.finish_reason != FinishReason::end_token && reply.finish_reason != FinishReason::stop_string;
}

const char* finish_reason(const Reply& reply) {
  return is_cut_off(reply) ? "length" : reply.calls.empty() ? "stop" : "tool_calls";
}

uint64_t random_bits() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

std::string random_id(std::string_view prefix) {
  return fmt::format("{}{:016x}{:016x}", prefix, random_bits(), random_bits());
}

int64_t seconds_since_1970() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()).time_since_epoch().count();
}

std::string timestamp(int64_t seconds) {
  constexpr int64_t kDay = 86'400;
  seconds = std::max<int64_t>(seconds, 0);
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(seconds / kDay))};
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()), seconds % kDay / 3600,
                     seconds / 60 % 60, seconds % 60);
}

void BlockWriter::on_event(const Event& event) {
  if (const TokenScore* score = shown_score(event)) unsent_scores_.push_back(score_entry(*score));
  add(Kind::reasoning, event.delta.reasoning);
  add(Kind::text, event.delta.text);
  for (const CallDelta& call : event.delta.calls) {
    if (!call.piece.id.empty()) start({.kind = Kind::call, .call_id = call.piece.id, .call_name = call.piece.name});
    add(Kind::call, call.piece.arguments);
  }
  if (!event.reply) return;
  reply_ = event.reply;
  // Clients take the first block without looking.
  if (blocks_.empty()) start({.kind = Kind::text});
  close_block(blocks_.back());
}

void BlockWriter::start(Block block) {
  if (!blocks_.empty()) close_block(blocks_.back());
  block.index = blocks_.size();
  open_block(blocks_.emplace_back(std::move(block)));
}

void BlockWriter::add(Kind kind, const std::string& piece) {
  if (piece.empty()) return;
  if (blocks_.empty() || blocks_.back().kind != kind) start({.kind = kind});
  Block& block = blocks_.back();
  block.text += piece;
  const std::vector<JsonText> scores = std::exchange(unsent_scores_, {});
  for (const JsonText& score : scores) block.scores.push(score);
  extend_block(block, piece, scores);
}

}  // namespace caravan::dialects
