#include "engine/scores.h"

#include <algorithm>
#include <cmath>

namespace caravan {

TokenScore score_of(Token token, std::span<const float> logits, int alternatives) {
  const float best = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - best);
  const auto logprob = [&, log_total = std::log(total)](float logit) {
    return static_cast<float>(logit - best - log_total);
  };

  std::vector<Alternative> ranked;  // with logits, until the end
  for (size_t index = 0; alternatives > 0 && index < logits.size(); ++index) {
    if (std::ssize(ranked) == alternatives) {
      if (logits[index] <= ranked.back().logprob) continue;
      ranked.pop_back();
    }
    const auto place = std::ranges::upper_bound(ranked, logits[index], std::greater(), &Alternative::logprob);
    ranked.insert(place, {static_cast<Token>(index), logits[index]});
  }
  for (Alternative& alternative : ranked) alternative.logprob = logprob(alternative.logprob);
  return {token, logprob(logits[token]), std::move(ranked)};
}

}  // namespace caravan
