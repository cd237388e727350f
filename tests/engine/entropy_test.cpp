#include "engine/entropy.h"

#include <gmock/gmock.h>

#include <map>
#include <set>

#include "base/error.h"
#include "engine/constraint.h"
#include "engine/distributions.h"

namespace caravan {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr AttentionSignals kAttention{.entropy = 1.5F, .spread = 0.4F, .disagreement = 0.1F, .strength = 2};

// One point in each regime, and the draw that the rule gives there for kAttention, worked out by hand.
struct Case {
  Regime regime;
  Uncertainty uncertainty;
  Sampling expected;
  int draws = 1;
};

const std::vector<Case> kCases = {
    {Regime::confident, {0.05F, 0.05F}, {0, 27, 0.9F, 0.03F}},
    {Regime::pause, {4, 0.05F}, {1.0656F, 27, 0.9F, 0.03F}},
    {Regime::fork, {3, 7}, {1.1988F, 39, 0.9F, 0.03F}},
    {Regime::lost, {7, 7}, {2, 27, 0.6F, 0.03F}},
    {Regime::adaptive, {0.5F, 0.3F}, {1.0656F, 43, 0.936F, 0.018F}, 5},
};

void expect_settings(const Sampling& sampling, const Sampling& expected) {
  EXPECT_NEAR(sampling.temperature, expected.temperature, 1e-5);
  EXPECT_EQ(sampling.top_k, expected.top_k);
  EXPECT_NEAR(sampling.top_p, expected.top_p, 1e-6);
  EXPECT_NEAR(sampling.min_p, expected.min_p, 1e-6);
}

// Of keeping the most probable of several draws: a token wins if no draw is better, and not all are worse.
std::vector<double> best_of(int draws, const std::vector<double>& probabilities) {
  std::vector<double> result;
  for (const double own : probabilities) {
    double worse = 0;
    for (const double other : probabilities) worse += other < own ? other : 0;
    result.push_back(std::pow(worse + own, draws) - std::pow(worse, draws));
  }
  return result;
}

TEST(Uncertainty, FollowsItsDefinition) {
  std::mt19937 random(1);
  for (const size_t count : {1, 3, 255, 256, 257, 5000, 128256}) {
    for (const float deviation : {0.01F, 2.0F, 40.0F}) {
      std::vector<float> logits = normal_logits(count, deviation, random);
      for (size_t id = 1; id < count; id += 3) logits[id] = kForbidden;
      double total = 0, entropy = 0, varentropy = 0;
      for (const double logit : logits) total += std::exp(logit);
      const auto bits = [&](double logit) { return (std::log(total) - logit) / std::log(2); };
      for (const double logit : logits) entropy += std::exp(logit) / total * bits(logit);
      for (const double logit : logits) varentropy += std::exp(logit) / total * std::pow(bits(logit) - entropy, 2);

      const Uncertainty found = uncertainty_of(logits);
      EXPECT_NEAR(found.entropy, entropy, 1e-5);
      EXPECT_NEAR(found.varentropy, varentropy, 1e-4);
      EXPECT_NEAR(found.log_total, std::log(total), 2e-5);
      EXPECT_EQ(score_of(0, logits, 0).uncertainty.varentropy, found.varentropy);
    }
  }
}

TEST(Uncertainty, IsZeroWhenOneTokenIsLeft) {
  for (const std::vector<float>& logits : {std::vector{kForbidden, -7.0F, kForbidden}, std::vector{-3e38F, 3e38F}}) {
    const TokenScore score = score_of(1, logits, 0);
    EXPECT_EQ(score.uncertainty.entropy, 0);
    EXPECT_EQ(score.uncertainty.varentropy, 0);
    EXPECT_EQ(score.logprob, 0);
  }
}

TEST(Uncertainty, AlternativesAreTheMostProbableWithTiesToTheLowestId) {
  std::mt19937 random(2);
  for (const size_t count : {7, 3000}) {
    std::vector<float> logits = normal_logits(count, 3, random);
    for (float& logit : logits) logit = std::round(logit);
    std::multimap<float, Token> ranked;
    for (Token id = 0; id < std::ssize(logits); ++id) ranked.emplace(-logits[id], id);
    const TokenScore score = score_of(0, logits, 20);
    ASSERT_EQ(score.alternatives.size(), std::min<size_t>(count, 20));
    auto next = ranked.begin();
    for (const Alternative& alternative : score.alternatives) {
      EXPECT_EQ(alternative.token, (next++)->second);
      EXPECT_NEAR(alternative.logprob, logits[alternative.token] - score.uncertainty.log_total, 1e-5);
    }
  }
}

TEST(EntropySampler, EachRegimeHasItsFormula) {
  for (const Case& one : kCases) {
    SCOPED_TRACE(name_of(one.regime));
    const Decision decision = decide(entropy_sampling(), one.uncertainty, kAttention);
    EXPECT_EQ(decision.regime, one.regime);
    EXPECT_EQ(decision.draws, one.draws);
    expect_settings(decision.sampling, one.expected);
  }
}

TEST(EntropySampler, ThresholdsAreStrictAndTheFirstMatchApplies) {
  for (const Uncertainty& edge :
       std::vector<Uncertainty>{{0.1F, 0}, {0, 0.1F}, {3, 0}, {4, 0.1F}, {5, 6}, {4, 5}, {6, 5}}) {
    EXPECT_EQ(decide(entropy_sampling(), edge, {}).regime, Regime::adaptive) << edge.entropy << ", " << edge.varentropy;
  }
  Sampling sampling = entropy_sampling();
  sampling.entropy = {.confident_entropy_below = 9, .fork_entropy_below = 9};
  EXPECT_EQ(decide(sampling, {4, 0}, {}).regime, Regime::confident);
  EXPECT_EQ(decide(sampling, {7, 7}, {}).regime, Regime::fork);
}

TEST(EntropySampler, FloorsAndCeilingsHold) {
  const AttentionSignals wild{.entropy = 9, .spread = 8, .disagreement = 0, .strength = 20};
  Sampling sampling = entropy_sampling();
  expect_settings(decide(sampling, {4, 0}, wild).sampling, {1.5F, 27, 0.9F, 0.03F});
  expect_settings(decide(sampling, {3, 7}, wild).sampling, {1.5F, 40, 0.9F, 0.03F});
  expect_settings(decide(sampling, {7, 7}, wild).sampling, {3.996F, 27, 0.5F, 0.03F});
  expect_settings(decide(sampling, {2, 2}, wild).sampling, {3.7296F, 100, 1, 0.01F});
  sampling = {.top_k = 1, .top_p = 0, .min_p = 1, .entropy = EntropySettings{}};
  EXPECT_EQ(decide(sampling, {3, 7}, {}).sampling.top_k, 5);
  expect_settings(decide(sampling, {0.5F, 0}, {}).sampling, {0.805F, 1, 0.1F, 0.5F});
}

TEST(EntropySampler, ZeroKeepsItsMeaningInEveryRegime) {
  const Sampling sampling{.temperature = 0, .top_k = 0, .entropy = EntropySettings{}};
  for (const Case& one : kCases) {
    const Sampling decided = decide(sampling, one.uncertainty, kAttention).sampling;
    EXPECT_EQ(decided.temperature, 0);
    EXPECT_EQ(decided.top_k, one.regime == Regime::adaptive ? 100 : 0);
  }
}

TEST(EntropySampler, EachRegimeMatchesItsDistribution) {
  std::mt19937 random(3);
  const std::vector<float> logits = normal_logits(150, 0.9F, random);
  for (const Case& one : kCases) {
    SCOPED_TRACE(name_of(one.regime));
    Decision decision = decide(entropy_sampling(), one.uncertainty, kAttention);
    std::vector<int> counts(logits.size());
    for (uint64_t& seed = decision.sampling.seed; seed < 20000; ++seed) {
      std::vector<float> copy = logits;
      ++counts[draw(decision, copy, {})];
    }
    const Sampling expected = one.regime == Regime::confident ? Sampling{.top_k = 1} : one.expected;
    expect_distribution(counts, best_of(one.draws, reference_probabilities(logits, expected)));
  }
}

// Draws shared between neighbouring positions would make their tokens alike.
TEST(EntropySampler, SeveralDrawsAreIndependentAcrossPositions) {
  Decision decision{.sampling = {.temperature = 1, .top_p = 1, .min_p = 0}, .draws = 5};
  const std::vector<float> logits = {0, -0.01F, -0.02F, -0.03F, -0.04F, -0.05F};
  const auto drawn = [&](const std::vector<Token>& history) {
    std::vector<float> copy = logits;
    return draw(decision, copy, history);
  };
  std::vector<int> counts(logits.size() * logits.size());
  for (uint64_t& seed = decision.sampling.seed; seed < 5000; ++seed) {
    ++counts[drawn({1}) * logits.size() + drawn({1, 2})];
    ASSERT_EQ(drawn({1, 2}), drawn({5, 5}));
  }
  std::vector<double> pairs;
  const std::vector<double> single = best_of(5, reference_probabilities(logits, decision.sampling));
  for (const double first : single) {
    for (const double second : single) pairs.push_back(first * second);
  }
  expect_distribution(counts, pairs);
}

TEST(EntropySampler, NoValidSettingsLeadToAnInvalidDraw) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 2000; ++trial) {
    Sampling sampling = entropy_sampling();
    EntropySettings& settings = *sampling.entropy;
    for (const EntropySetting& setting : entropy_setting_table()) {
      const int extreme = random() % 2 == 0 ? setting.low : setting.high;
      if (random() % 2 == 0 || setting.name == "adaptive_min_p_floor") continue;
      if (const auto* real = std::get_if<0>(&setting.member)) settings.** real = static_cast<float>(extreme);
      if (const auto* whole = std::get_if<1>(&setting.member)) settings.** whole = extreme;
    }
    settings.adaptive_min_p_floor = std::min(settings.adaptive_min_p_floor, settings.adaptive_min_p_ceiling);
    ASSERT_NO_THROW(validate(sampling));
    const AttentionSignals attention = trial % 10 == 0 ? AttentionSignals{NAN, NAN, NAN, INFINITY} : kAttention;
    const Decision decision = decide(sampling, kCases[random() % kCases.size()].uncertainty, attention);
    ASSERT_NO_THROW(validate(decision.sampling));
    std::vector<float> logits = {kForbidden, 1, kForbidden, 0};
    ASSERT_EQ(draw(decision, logits, {}) % 2, 1);
  }
}

TEST(EntropySampler, DamagedLogitsAreReported) {
  for (const float bad : {NAN, INFINITY}) {
    std::vector<float> logits = {0, bad, 1};
    const Decision decision = decide(entropy_sampling(), uncertainty_of(logits), {});
    EXPECT_THAT([&] { draw(decision, logits, {}); }, ThrowsMessage<Error>(HasSubstr("token 1 ")));
  }
}

TEST(EntropySampler, BranchesStartWithTheBestTokensThatAreAllowed) {
  Sampling sampling = entropy_sampling();
  const auto starts = [&](int branches) {
    sampling.entropy->branches = branches;
    std::vector<float> logits = {1, kForbidden, 4, 3, 2};
    return branch_starts(sampling, logits, std::vector<Token>{1, 2});
  };
  EXPECT_THAT(starts(3), ElementsAre(2, 3, 4));
  EXPECT_THAT(starts(8), ElementsAre(2, 3, 4, 0));
  sampling.repeat_penalty = 8;
  sampling.biases = {{4, -100}};
  EXPECT_THAT(starts(8), ElementsAre(3, 0, 2));
  EXPECT_EQ(candidates_needed(entropy_sampling()), 0);
}

TEST(EntropySettings, EachNameHasAMemberOfItsOwnWithACheckedRange) {
  std::set<ptrdiff_t> places;
  for (const EntropySetting& setting : entropy_setting_table()) {
    EXPECT_EQ(&find_entropy_setting(setting.name), &setting);
    EntropySettings settings;
    const auto spoil = [&](auto member) {
      auto& value = settings.*member;
      places.insert(reinterpret_cast<char*>(&value) - reinterpret_cast<char*>(&settings));
      if constexpr (requires { value.size(); }) {
        value.resize(setting.high + 1);
      } else {
        value = setting.high + 1;
      }
    };
    std::visit(spoil, setting.member);
    EXPECT_THAT([&] { validate(settings); }, ThrowsMessage<Error>(HasSubstr(std::string(setting.name))));
  }
  EXPECT_EQ(places.size(), entropy_setting_table().size());
  EXPECT_THROW(validate(EntropySettings{.fork_entropy_below = NAN}), Error);
  EXPECT_THROW(validate(EntropySettings{.adaptive_min_p_floor = 0.6F}), Error);
  EXPECT_THAT([] { find_entropy_setting("branch"); }, ThrowsMessage<Error>(HasSubstr("try branches, branch_steps")));
}

}  // namespace
}  // namespace caravan
