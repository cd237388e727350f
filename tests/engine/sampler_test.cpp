#include "engine/sampler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "base/error.h"
#include "engine/distributions.h"

namespace caravan {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr Sampling kPlain{.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0};
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Token draw(std::vector<float> logits, const Sampling& sampling, const std::vector<Token>& history = {}) {
  return sample(logits, history, sampling);
}

std::set<Token> support(const std::vector<float>& logits, Sampling sampling) {
  std::set<Token> seen;
  for (sampling.seed = 0; sampling.seed < 500; ++sampling.seed) seen.insert(draw(logits, sampling));
  return seen;
}

TEST(Sampler, MatchesTheReferenceDistribution) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const auto pick = [&](auto... options) { return std::array{options...}[random() % sizeof...(options)]; };
    std::vector<float> logits = normal_logits(pick(1, 5, 64, 203, 777), pick(0.5F, 3.0F), random);
    if (trial % 3 == 0) {
      for (float& logit : logits) logit = std::round(logit);  // many ties
    }
    Sampling sampling{.temperature = pick(0.3F, 1.0F, 2.0F),
                      .top_k = pick(0, 0, 3, 10, 40, 1000),
                      .top_p = pick(1.0F, 0.953F, 0.511F),
                      .min_p = pick(0.0F, 0.05F)};
    std::vector<int> counts(logits.size());
    for (sampling.seed = 0; sampling.seed < 1500; ++sampling.seed) ++counts[draw(logits, sampling)];
    expect_distribution(counts, reference_probabilities(logits, sampling));
  }
}

// The token is the inverse distribution function of a draw that ignores the logits, which a flat model reveals.
TEST(Sampler, PicksTheReferenceTokenInALargeVocabulary) {
  std::mt19937 random(2);
  const std::vector<float> logits = normal_logits(50021, 3, random);
  const std::vector<float> flat(1 << 14);
  for (Sampling sampling : {Sampling{}, kPlain, Sampling{.top_k = 0}, Sampling{.top_k = 2000, .min_p = 0},
                            Sampling{.temperature = 1, .top_k = 0, .top_p = 0.8F, .min_p = 0}}) {
    const std::vector<double> probabilities = reference_probabilities(logits, sampling);
    std::vector<double> cumulative(logits.size());
    std::partial_sum(probabilities.begin(), probabilities.end(), cumulative.begin());
    for (Sampling plain = kPlain; plain.seed < 20; sampling.seed = ++plain.seed) {
      const double point = (draw(flat, plain) + 0.5) / static_cast<double>(flat.size());
      const Token token = draw(logits, sampling);
      EXPECT_GT(probabilities[token], 0);
      EXPECT_NEAR(point, cumulative[token] - probabilities[token] / 2, probabilities[token] / 2 + 4e-5);
    }
  }
}

TEST(Sampler, DrawsAreIndependentAcrossPositionsAndNearSeeds) {
  const std::vector<float> flat(4);
  std::vector<int> counts(256);
  for (Sampling a = kPlain, b = kPlain; a.seed < 200; a.seed += 2) {
    b.seed = a.seed + 1;
    for (size_t position = 0; position < 100; position += 2) {
      const std::vector<Token> here(position);
      const std::vector<Token> next(position + 1);
      ++counts[draw(flat, a, here) * 64 + draw(flat, a, next) * 16 + draw(flat, b, here) * 4 + draw(flat, b, next)];
    }
  }
  expect_distribution(counts, std::vector<double>(256, 1.0 / 256));
}

TEST(Sampler, TheDrawDependsOnlyOnSeedAndPosition) {
  const std::vector<float> flat(1000);
  EXPECT_EQ(draw(flat, kPlain, {1, 2, 3}), draw(flat, kPlain, {7, 7, 7}));
  EXPECT_NE(draw(flat, kPlain, {1, 2, 3}), draw(flat, kPlain, {1, 2}));
}

TEST(Sampler, TiesGoToTheLowestId) {
  std::vector<float> logits(300, -50);
  logits[70] = logits[71] = logits[200] = logits[299] = 2;
  EXPECT_EQ(draw(logits, {.temperature = 0}), 70);
  EXPECT_THAT(support(logits, {.top_k = 1}), ElementsAre(70));
  EXPECT_THAT(support(logits, {.top_k = 3}), ElementsAre(70, 71, 200));
  EXPECT_THAT(support(logits, {.top_k = 0, .top_p = 0.5F}), ElementsAre(70, 71));
  EXPECT_THAT(support(logits, {.top_p = 0}), ElementsAre(70));
}

TEST(Sampler, ExtremeSettingsKeepTheBestToken) {
  std::vector<float> logits(64, -3e38F);
  logits[9] = 3e38F;
  EXPECT_THAT(support(logits, kPlain), ElementsAre(9));
  EXPECT_THAT(support({1, 3, 2}, {.temperature = 1e-40F, .top_k = 0}), ElementsAre(1));
  EXPECT_THAT(support({1, 3, 2}, {.temperature = 1000, .top_k = 0, .min_p = 1}), ElementsAre(1));
}

TEST(Sampler, PenaltiesFollowTheirDefinitions) {
  const std::vector<Token> history = {0, 2, 2, 2, 1};
  const auto penalized = [&](const Sampling& sampling) {
    std::vector<float> logits = {4, -4, 6, 1};
    sample(logits, history, sampling);
    return logits;
  };
  EXPECT_THAT(penalized({.repeat_penalty = 2}), ElementsAre(2, -8, 3, 1));
  EXPECT_THAT(penalized({.presence_penalty = 1}), ElementsAre(3, -5, 5, 1));
  EXPECT_THAT(penalized({.frequency_penalty = 1}), ElementsAre(3, -5, 3, 1));
  EXPECT_THAT(penalized({.frequency_penalty = 1, .penalty_window = 2}), ElementsAre(4, -5, 5, 1));
  EXPECT_EQ(draw({4, -4, 6, 1}, {.temperature = 0, .presence_penalty = 10}, history), 3);
}

TEST(Sampler, RefusesLogitsThatAreNotFinite) {
  for (const float bad : {std::nanf(""), kInfinity, -kInfinity}) {
    for (size_t id = 0; id < 131; ++id) {
      std::vector<float> logits(131);
      logits[id] = bad;
      EXPECT_THAT([&] { draw(logits, {.temperature = static_cast<float>(id % 2)}); },
                  ThrowsMessage<Error>(HasSubstr(fmt::format("token {} ", id))));
    }
  }
}

TEST(Sampler, NamesTheSettingThatIsOutOfRange) {
  const auto refused = [](const Sampling& sampling, const char* name) {
    EXPECT_THAT([&] { validate(sampling); }, ThrowsMessage<Error>(HasSubstr(name)));
  };
  EXPECT_NO_THROW(validate(Sampling{}));
  refused({.temperature = -1}, "temperature");
  refused({.temperature = std::nanf("")}, "temperature");
  refused({.top_k = -1}, "top-k");
  refused({.top_p = 1.5F}, "top-p");
  refused({.min_p = -0.1F}, "min-p");
  refused({.repeat_penalty = 0}, "repeat-penalty");
  refused({.presence_penalty = kInfinity}, "presence-penalty");
  refused({.frequency_penalty = -kInfinity}, "frequency-penalty");
  refused({.penalty_window = -1}, "window");
}

}  // namespace
}  // namespace caravan
