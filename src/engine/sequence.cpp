#include "engine/sequence.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "engine/entropy.h"

namespace caravan {
namespace {

std::vector<float> unit_vector(std::span<const double> values) {
  const double length = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  if (!std::isfinite(length) || length == 0)
    fail("the model gave no usable embedding; its weights are probably damaged");
  std::vector<float> unit(values.size());
  std::ranges::transform(values, unit.begin(), [&](double value) { return static_cast<float>(value / length); });
  return unit;
}

template <class Step>
void follow_constraint(const Step& step) {
  try {
    step();
  } catch (const Error& error) {
    throw ConstraintFailure(error.what());
  }
}

}  // namespace

int Sequence::candidates() const {
  // A constraint may become active within a draft.
  const bool may_mask = is_constrained() || (task.constraint && !draft.empty());
  return task.embeds || task.alternatives || may_mask ? 0 : candidates_needed(task.sampling);
}

std::optional<Sampled> Sequence::read(const Row& row, Sequences& branches) {
  const bool is_last = row.position + 1 == std::ssize(history.tokens);
  if (reads_every_row() && row.position == rows_read) {
    ++rows_read;
    if (task.embeds) {
      hidden_sum.resize(row.values.size());
      const bool counts = pooling == Pooling::mean || (pooling == Pooling::first ? row.position == 0 : is_last);
      if (counts) std::ranges::transform(hidden_sum, row.values, hidden_sum.begin(), std::plus());
    } else if (!is_last) {
      prompt_scores.push_back(score_of(history.tokens[row.position + 1], row.values, task.alternatives.value_or(0)));
    }
  }
  if (!is_last) return std::nullopt;
  is_awaited = false;
  if (task.embeds) return Sampled{.sequence = id, .finish = Finish::length, .embedding = unit_vector(hidden_sum)};
  return write_next(row, branches);
}

std::optional<Sampled> Sequence::write_next(const Row& row, Sequences& branches) {
  const Sampling& sampling = task.sampling;
  const bool may_branch = sampling.entropy && sampling.entropy->branches > 1 && !task.constraint;
  std::vector<float> untouched;
  if (task.alternatives || may_branch) untouched.assign(row.values.begin(), row.values.end());
  const bool is_masked = is_constrained();
  if (is_masked) follow_constraint([&] { task.constraint->mask(row.values); });
  if (!sampling.entropy) return append(sample(row.values, history.tokens, sampling), untouched, std::nullopt, {});

  const std::vector<Token>& pause = sampling.entropy->pause;
  const Decision decision = decide(sampling, uncertainty_of(row.values), row.attention);
  if (!is_masked && paused < pause.size() && (paused > 0 || decision.regime == Regime::pause)) {
    return append(pause[paused++], untouched, Regime::pause, row.attention);
  }
  if (decision.regime != Regime::fork || !may_branch || branch) {
    paused = 0;
    return append(draw(decision, row.values, history.tokens), untouched, decision.regime, row.attention);
  }
  for (const Token start : branch_starts(sampling, row.values, history.tokens)) {
    Sequence& way = branches.emplace_back(*this);
    way.history = {history.tokens, 0, std::vector<PageTable>(history.pages.size())};
    way.draft.clear();
    way.paused = 0;
    way.branch = Branch{id};
    way.append(start, untouched, Regime::fork, row.attention);
  }
  is_parked = true;
  return std::nullopt;
}

// `logits` are the model's own, if they are needed.
std::optional<Sampled> Sequence::append(Token token, std::span<const float> logits, std::optional<Regime> regime,
                                        const AttentionSignals& attention) {
  if (task.constraint) follow_constraint([&] { task.constraint->accept(token); });
  history.tokens.push_back(token);
  has_written = true;

  Sampled sampled{.sequence = owner(), .token = token, .reused_tokens = reused_tokens};
  sampled.prompt_scores = std::exchange(prompt_scores, {});
  if (std::ranges::count(task.end_tokens, token) > 0) {
    sampled.finish = Finish::end_token;
  } else if (history.tokens.size() == most_tokens) {
    sampled.finish = Finish::length;
  }
  if (task.alternatives || branch) {
    TokenScore score = score_of(token, logits, task.alternatives.value_or(0));
    score.regime = regime;
    score.attention = attention;
    if (branch) branch->logprob += score.logprob;
    if (task.alternatives) sampled.score = std::move(score);
  }
  if (!branch) return sampled;
  is_parked = sampled.finish != Finish::none || std::ssize(branch->tokens) + 1 == task.sampling.entropy->branch_steps;
  branch->tokens.push_back(std::move(sampled));
  return std::nullopt;
}

}  // namespace caravan
