#include "engine/sampler.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <functional>
#include <limits>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "engine/lanes.h"

namespace caravan {
namespace {

// A probability relative to the best token's, in fixed point, so that sums do not depend on their order.
using Weight = int64_t;
constexpr float kBestWeight = 0x1p38F;
constexpr float kVanishingExponent = -27;  // exp(this) * kBestWeight < 1

constexpr size_t kBlock = 64;

struct Candidate {
  float logit;
  Token token;
  Weight weight;
};

using Candidates = std::vector<Candidate>;  // in order of id

constexpr auto kRanksBefore = [](const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
};

// The largest of kBlock values, or NaN if any is not finite.
float block_peak(const float* values) {
  Lanes peak = Lanes{} + std::numeric_limits<float>::lowest();
  Lanes poison = {};  // x * 0 is NaN unless x is finite
  for (size_t i = 0; i < kBlock; i += 16) {
    const auto load = [&](size_t offset) { return load_lanes(values + i + offset); };
    const Lanes a = load(0), b = load(4), c = load(8), d = load(12);
    peak = larger(peak, larger(larger(a, b), larger(c, d)));
    poison += ((a + b) + (c + d)) * 0;
  }
  return std::max({peak[0], peak[1], peak[2], peak[3]}) + ((poison[0] + poison[1]) + (poison[2] + poison[3]));
}

// Logits with the peak of each block, so that a search can skip nearly all of them.
class Distribution {
 public:
  Distribution(std::span<const float> logits, float temperature) : logits_(logits), temperature_(temperature) {
    peaks_.resize((logits.size() + kBlock - 1) / kBlock);
    for (size_t index = 0; index < peaks_.size(); ++index) {
      const std::span<const float> values = block(index);
      peaks_[index] = values.size() == kBlock ? block_peak(values.data()) : std::nanf("");
      if (std::isnan(peaks_[index])) peaks_[index] = checked_peak(values);
      best_ = std::max(best_, peaks_[index]);
    }
  }

  Token most_probable() const {
    const size_t index = std::find(peaks_.begin(), peaks_.end(), best_) - peaks_.begin();
    const std::span<const float> values = block(index);
    return static_cast<Token>(index * kBlock + (std::find(values.begin(), values.end(), best_) - values.begin()));
  }

  Candidates most_probable(size_t count) const {
    float floor = std::numeric_limits<float>::lowest();
    if (count <= peaks_.size()) {  // at least `count` logits reach the count-th highest peak
      std::vector<float> highest(count);
      std::partial_sort_copy(peaks_.begin(), peaks_.end(), highest.begin(), highest.end(), std::greater<>());
      floor = highest.back();
    }
    Candidates candidates = reaching(floor);
    Candidates ranked = candidates;
    const auto last = ranked.begin() + static_cast<ptrdiff_t>(count) - 1;
    std::nth_element(ranked.begin(), last, ranked.end(), kRanksBefore);
    std::erase_if(candidates, [&](const Candidate& candidate) { return kRanksBefore(*last, candidate); });
    return candidates;
  }

  // May also hold a few tokens that weigh slightly less than `least`.
  Candidates weighing_about(Weight least) const {
    return reaching(best_ + temperature_ * (std::log(static_cast<float>(least) / kBestWeight) - 0.01F));
  }

  Weight total_weight() const {
    Weight total = 0;
    for (const float logit : logits_) total += weight(logit);
    return total;
  }

 private:
  std::span<const float> block(size_t index) const {
    return logits_.subspan(index * kBlock, std::min(kBlock, logits_.size() - index * kBlock));
  }

  float checked_peak(std::span<const float> values) const {
    for (const float& logit : values) {
      if (!std::isfinite(logit)) {
        fail("the model gave token {} the score {}; its weights are probably damaged, so download or convert it again",
             &logit - logits_.data(), logit);
      }
    }
    return *std::max_element(values.begin(), values.end());
  }

  Weight weight(float logit) const {
    const float exponent = (logit - best_) / temperature_;
    return exponent < kVanishingExponent ? 0 : static_cast<Weight>(std::exp(exponent) * kBestWeight);
  }

  Candidates reaching(float floor) const {
    Candidates candidates;
    candidates.reserve(kBlock * std::count_if(peaks_.begin(), peaks_.end(), [&](float peak) { return peak >= floor; }));
    for (size_t index = 0; index < peaks_.size(); ++index) {
      if (peaks_[index] < floor) continue;
      for (const float& logit : block(index)) {
        if (logit >= floor) candidates.push_back({logit, static_cast<Token>(&logit - logits_.data()), weight(logit)});
      }
    }
    return candidates;
  }

  std::span<const float> logits_;
  float temperature_;
  std::vector<float> peaks_;
  float best_ = std::numeric_limits<float>::lowest();
};

Weight sum_of_weights(std::span<const Candidate> candidates) {
  Weight total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// Keeps the fewest best candidates that weigh `needed` together, found by halving instead of sorting.
void keep_nucleus(Candidates& candidates, Weight needed) {
  Candidates ranked = candidates;
  std::span<Candidate> undecided = ranked;
  while (undecided.size() > 1) {
    const size_t half = undecided.size() / 2;
    std::nth_element(undecided.begin(), undecided.begin() + static_cast<ptrdiff_t>(half), undecided.end(),
                     kRanksBefore);
    const Weight better_half = sum_of_weights(undecided.first(half));
    if (better_half >= needed) {
      undecided = undecided.first(half);
    } else {
      needed -= better_half;
      undecided = undecided.subspan(half);
    }
  }
  std::erase_if(candidates, [&](const Candidate& candidate) { return kRanksBefore(undecided[0], candidate); });
}

Candidates truncate(const Distribution& distribution, size_t vocabulary, const Sampling& sampling) {
  const auto top_k = static_cast<size_t>(sampling.top_k);
  const bool has_top_k = top_k > 0 && top_k < vocabulary;
  Candidates candidates;
  if (has_top_k) candidates = distribution.most_probable(top_k);

  Weight least = std::max<Weight>(1, static_cast<Weight>(sampling.min_p * kBestWeight));
  Weight nucleus = 0;
  if (sampling.top_p < 1) {
    const Weight total = has_top_k ? sum_of_weights(candidates) : distribution.total_weight();
    nucleus = static_cast<Weight>(static_cast<double>(total) * sampling.top_p);
    // Tokens lighter than this cannot add up to more than what top-p cuts off.
    least = std::max(least, (total - nucleus) / static_cast<Weight>(vocabulary));
  }
  if (!has_top_k) candidates = distribution.weighing_about(least);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  if (sampling.top_p < 1) keep_nucleus(candidates, nucleus);
  return candidates;
}

bool has_penalties(const Sampling& sampling) {
  return sampling.repeat_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
}

void penalize(std::span<float> logits, std::span<const Token> history, const Sampling& sampling) {
  if (!has_penalties(sampling)) return;
  const auto window = history.last(std::min(history.size(), static_cast<size_t>(sampling.penalty_window)));
  std::vector<Token> recent(window.begin(), window.end());
  std::sort(recent.begin(), recent.end());
  for (auto run = recent.begin(); run != recent.end();) {
    const auto run_end = std::upper_bound(run, recent.end(), *run);
    assert(static_cast<size_t>(*run) < logits.size());
    float& logit = logits[*run];
    logit = logit > 0 ? logit / sampling.repeat_penalty : logit * sampling.repeat_penalty;
    logit -= sampling.presence_penalty + sampling.frequency_penalty * static_cast<float>(run_end - run);
    run = run_end;
  }
}

void adjust(std::span<float> logits, std::span<const Token> history, const Sampling& sampling) {
  assert(!logits.empty());
  penalize(logits, history, sampling);
  for (const auto& [token, bias] : sampling.biases) logits[token] += bias;
}

// With their weights laid end to end.
Candidate candidate_at(const Candidates& candidates, Weight point) {
  for (const Candidate& candidate : candidates) {
    point -= candidate.weight;
    if (point < 0) return candidate;
  }
  return candidates.back();
}

// The SplitMix64 generator's output for a counter, in [0, 1). The seed is mixed first, so near seeds share no draws.
double uniform(uint64_t seed, uint64_t position) {
  const auto mix = [](uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  };
  return static_cast<double>(mix(mix(seed) + (position + 1) * 0x9e3779b97f4a7c15) >> 11) * 0x1p-53;
}

void check_range(std::string_view name, float value, float low, float high) {
  if (!(value >= low && value <= high)) fail("{} must be from {} to {}, not {}", name, low, high, value);
}

}  // namespace

Sampling entropy_sampling() {
  return {.temperature = 0.666F, .top_k = 27, .top_p = 0.9F, .min_p = 0.03F, .entropy = EntropySettings{}};
}

void validate(const Sampling& sampling) {
  check_range("temperature", sampling.temperature, 0, kHighestTemperature);
  check_range("top-p", sampling.top_p, 0, 1);
  check_range("min-p", sampling.min_p, 0, 1);
  check_range("repeat-penalty", sampling.repeat_penalty, 0.01F, 100);
  check_range("presence-penalty", sampling.presence_penalty, -100, 100);
  check_range("frequency-penalty", sampling.frequency_penalty, -100, 100);
  for (const auto& [token, bias] : sampling.biases) check_range("a logit bias", bias, -1000, 1000);
  if (sampling.top_k < 0) fail("top-k must be 0 (keep all) or more, not {}", sampling.top_k);
  if (sampling.penalty_window < 0) fail("the penalty window must be 0 or more, not {}", sampling.penalty_window);
  if (sampling.entropy) validate(*sampling.entropy);
}

int candidates_needed(const Sampling& sampling) {
  if (sampling.entropy) return 0;
  constexpr int kMostCandidates = 4096;
  const int kept = sampling.temperature == 0 ? 1 : sampling.top_k;
  const bool raises = sampling.repeat_penalty < 1 || sampling.presence_penalty < 0 || sampling.frequency_penalty < 0;
  // Each penalized token may make way for one from further down.
  const int64_t needed = int64_t{kept} + (has_penalties(sampling) ? sampling.penalty_window : 0);
  return kept == 0 || raises || !sampling.biases.empty() || needed > kMostCandidates ? 0 : static_cast<int>(needed);
}

Token sample(std::span<float> logits, std::span<const Token> history, const Sampling& sampling, int draws) {
  adjust(logits, history, sampling);
  const Distribution distribution(logits, sampling.temperature);
  if (sampling.temperature == 0) return distribution.most_probable();

  const Candidates candidates = truncate(distribution, logits.size(), sampling);
  const auto total = static_cast<double>(sum_of_weights(candidates));
  const auto draw = [&](uint64_t index) {
    constexpr uint64_t kBeyondAnyPosition = uint64_t{1} << 32;
    const double share = uniform(sampling.seed, index * kBeyondAnyPosition + history.size());
    return candidate_at(candidates, static_cast<Weight>(share * total));
  };
  Candidate kept = draw(0);
  for (int index = 1; index < draws; ++index) {
    if (const Candidate drawn = draw(index); drawn.logit > kept.logit) kept = drawn;
  }
  return kept.token;
}

std::vector<Token> most_probable(std::span<float> logits, std::span<const Token> history, const Sampling& sampling,
                                 int count) {
  adjust(logits, history, sampling);
  Candidates candidates = Distribution(logits, 1).most_probable(std::min<size_t>(count, logits.size()));
  std::ranges::sort(candidates, kRanksBefore);
  std::vector<Token> tokens;
  for (const Candidate& candidate : candidates) {
    if (candidate.weight > 0) tokens.push_back(candidate.token);
  }
  return tokens;
}

}  // namespace caravan
