#include "engine/scores.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "engine/lanes.h"

namespace caravan {
namespace {

constexpr size_t kSumBlock = 256;  // sums are floats within a block, and doubles across blocks
constexpr float kLowest = std::numeric_limits<float>::lowest();

// The last block is filled up with logits that weigh nothing.
template <class Visit>
void for_each_block(std::span<const float> logits, Visit visit) {
  for (; logits.size() >= kSumBlock; logits = logits.subspan(kSumBlock)) visit(logits.data());
  if (logits.empty()) return;
  std::array<float, kSumBlock> rest;
  std::fill(std::ranges::copy(logits, rest.begin()).out, rest.end(), kLowest);
  visit(rest.data());
}

std::vector<float> block_peaks(std::span<const float> logits) {
  std::vector<float> peaks;
  peaks.reserve(logits.size() / kSumBlock + 1);
  for_each_block(logits, [&](const float* block) {
    Lanes peak = Lanes{} + kLowest;
    for (const float* at = block; at < block + kSumBlock; at += 16) {
      const Lanes first = larger(load_lanes(at), load_lanes(at + 4));
      peak = larger(peak, larger(first, larger(load_lanes(at + 8), load_lanes(at + 12))));
    }
    peaks.push_back(std::max({peak[0], peak[1], peak[2], peak[3]}));
  });
  return peaks;
}

// For exponents from -126 to 0, within 3e-7 of the result.
Lanes power_of_two(Lanes exponent) {
  using Bits = uint32_t __attribute__((vector_size(sizeof(Lanes))));
  constexpr float kRounder = 0x1.8p23F + 127;  // adding it leaves the nearest whole number, biased, in the low bits
  const Lanes rounded = exponent + kRounder;
  const Lanes x = exponent - (rounded - kRounder);
  const Lanes square = x * x;
  // Taylor's series of 2^x: the coefficients are ln(2)^n / n!.
  const Lanes high = (9.6181291e-3F + 1.3333558e-3F * x) + 1.5403530e-4F * square;
  const Lanes series = (1 + 0.69314718F * x) + square * ((0.24022651F + 5.5504109e-2F * x) + square * high);
  return series * std::bit_cast<Lanes>(std::bit_cast<Bits>(rounded) << 23);
}

// Sums over the tokens of w, w·x and w·x², where x is a logit less the best, in bits, and w is 2^x.
struct Moments {
  double weight = 0;
  double first = 0;
  double second = 0;
};

Moments moments_of(std::span<const float> logits, float best) {
  const Lanes negligible = Lanes{} - 80;
  const auto sum = [](Lanes lanes) { return double{(lanes[0] + lanes[1]) + (lanes[2] + lanes[3])}; };
  Moments moments;
  for_each_block(logits, [&](const float* block) {
    Lanes weight = {}, first = {}, second = {};
    for (const float* at = block; at < block + kSumBlock; at += 4) {
      const Lanes x = larger(negligible, (load_lanes(at) - best) * std::numbers::log2e_v<float>);
      const Lanes w = x == negligible ? Lanes{} : power_of_two(x);
      weight += w;
      first += w * x;
      second += w * x * x;
    }
    moments.weight += sum(weight);
    moments.first += sum(first);
    moments.second += sum(second);
  });
  return moments;
}

Uncertainty uncertainty_from(const Moments& moments, float best) {
  const double mean = moments.first / moments.weight;
  return {.entropy = static_cast<float>(std::log2(moments.weight) - mean),
          .varentropy = static_cast<float>(std::max(moments.second / moments.weight - mean * mean, 0.0)),
          .log_total = static_cast<float>(best + std::log(moments.weight))};
}

// With logits in the place of log-probabilities.
std::vector<Alternative> highest(std::span<const float> logits, std::span<const float> peaks, int count) {
  std::vector<Alternative> ranked;
  const auto is_beaten = [&](float logit) { return std::ssize(ranked) == count && logit <= ranked.back().logprob; };
  for (size_t block = 0; count > 0 && block < peaks.size(); ++block) {
    if (is_beaten(peaks[block])) continue;
    for (size_t index = block * kSumBlock; index < std::min(logits.size(), (block + 1) * kSumBlock); ++index) {
      if (is_beaten(logits[index])) continue;
      if (std::ssize(ranked) == count) ranked.pop_back();
      const auto place = std::ranges::upper_bound(ranked, logits[index], std::greater(), &Alternative::logprob);
      ranked.insert(place, {static_cast<Token>(index), logits[index]});
    }
  }
  return ranked;
}

}  // namespace

Uncertainty uncertainty_of(std::span<const float> logits) {
  const float best = std::ranges::max(block_peaks(logits));
  return uncertainty_from(moments_of(logits, best), best);
}

std::string_view name_of(Regime regime) {
  constexpr std::array<std::string_view, 5> kNames = {"confident", "pause", "fork", "lost", "adaptive"};
  return kNames.at(static_cast<size_t>(regime));
}

TokenScore score_of(Token token, std::span<const float> logits, int alternatives) {
  const std::vector<float> peaks = block_peaks(logits);
  const float best = std::ranges::max(peaks);
  const Moments moments = moments_of(logits, best);
  const auto logprob = [&, log_total = std::log(moments.weight)](float logit) {
    return static_cast<float>(logit - best - log_total);
  };
  std::vector<Alternative> ranked = highest(logits, peaks, alternatives);
  for (Alternative& alternative : ranked) alternative.logprob = logprob(alternative.logprob);
  return {token, logprob(logits[token]), std::move(ranked), uncertainty_from(moments, best)};
}

}  // namespace caravan
