#include "engine/sequence.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"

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

}  // namespace

int Sequence::candidates() const {
  return task.embeds || task.alternatives || is_constrained() ? 0 : candidates_needed(task.sampling);
}

std::optional<Sampled> Sequence::read(int position, std::span<float> row) {
  const bool is_last = position + 1 == std::ssize(history.tokens);
  if (reads_every_row() && position == rows_read) {
    ++rows_read;
    if (task.embeds) {
      hidden_sum.resize(row.size());
      std::ranges::transform(hidden_sum, row, hidden_sum.begin(), std::plus());
    } else if (!is_last) {
      prompt_scores.push_back(score_of(history.tokens[position + 1], row, task.alternatives.value_or(0)));
    }
  }
  if (!is_last) return std::nullopt;
  is_awaited = false;
  if (task.embeds) return Sampled{.sequence = id, .finish = Finish::length, .embedding = unit_vector(hidden_sum)};
  return write_next(row);
}

Sampled Sequence::write_next(std::span<float> logits) {
  std::vector<float> untouched;
  if (task.alternatives) untouched.assign(logits.begin(), logits.end());
  if (is_constrained()) task.constraint->mask(logits);
  const Token token = sample(logits, history.tokens, task.sampling);
  if (task.constraint) task.constraint->accept(token);
  history.tokens.push_back(token);
  has_written = true;

  Sampled sampled{.sequence = id, .token = token, .reused_tokens = reused_tokens};
  if (task.alternatives) sampled.score = score_of(token, untouched, *task.alternatives);
  sampled.prompt_scores = std::exchange(prompt_scores, {});
  if (std::ranges::count(task.end_tokens, token) > 0) {
    sampled.finish = Finish::end_token;
  } else if (history.tokens.size() == most_tokens) {
    sampled.finish = Finish::length;
  }
  return sampled;
}

}  // namespace caravan
