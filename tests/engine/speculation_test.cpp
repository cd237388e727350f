#include <cmath>

#include "engine/hash_model.h"
#include "engine/speculator.h"

namespace caravan::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Right most of the time, since it knows the model.
class Oracle final : public Drafter {
 public:
  Oracle(const Bench& bench, unsigned seed) : bench_(bench), random_(seed) {}

  void propose(std::span<Sequence* const> writers, int /*rows*/, int spare_rows) override {
    for (Sequence* sequence : writers) {
      std::vector<Token> text = sequence->history.tokens;
      const int count = static_cast<int>(random_() % (1 + std::min(spare_rows, sequence->room_for_draft())));
      spare_rows -= count;
      for (int ahead = 0; ahead < count; ++ahead) {
        text.push_back(random_() % 6 == 0 ? 0 : bench_.after(text, text.size() - 1));
        sequence->draft.push_back(text.back());
      }
    }
  }
  void observe(int /*rows*/, double /*seconds*/) override {}

 private:
  const Bench& bench_;
  std::mt19937 random_;
};

struct Outcome {
  std::vector<std::vector<Token>> texts;
  std::map<Regime, int> regimes;
  int drafted = 0;
};

// Runs them together. With a `random`, there are also moves, and other sequences that come and go.
Outcome run(Bench& bench, const std::vector<Generation>& tasks, std::mt19937* random = nullptr,
            const Capacity& capacity = {}) {
  Outcome outcome{std::vector<std::vector<Token>>(tasks.size())};
  std::map<SequenceId, size_t> indexes;
  for (size_t index = 0; index < tasks.size(); ++index) indexes[bench.engine.start(tasks[index])] = index;
  SequenceId passer = 0;
  for (int steps = 0; !bench.engine.idle() && steps < 100000; ++steps) {
    if (random != nullptr && steps < 60 && (*random)() % 8 == 0) {
      bench.engine.stop(passer);
      passer = bench.engine.start(tasks[(*random)() % tasks.size()]);
      if ((*random)() % 4 == 0) bench.executor.moves_to = capacity;
    }
    for (const Sampled& sampled : bench.engine.step()) {
      if (!indexes.contains(sampled.sequence)) continue;
      outcome.texts[indexes[sampled.sequence]].push_back(sampled.token);
      outcome.drafted += sampled.was_drafted ? 1 : 0;
      if (sampled.score && sampled.score->regime) ++outcome.regimes[*sampled.score->regime];
    }
  }
  EXPECT_TRUE(bench.engine.idle());
  EXPECT_EQ(bench.engine.pages().held, 0);
  return outcome;
}

// These heights make the hash model confident, fork, or pause.
float height_of(Token best) { return best % 3 == 0 ? 30 : best % 7 == 1 ? 0.01F : 5.5F; }

TEST(Speculation, DraftsBranchesStagesAndScarcePagesNeverChangeAText) {
  int drafted = 0;
  std::map<Regime, int> regimes;
  for (unsigned seed = 0; seed < 130; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](size_t most) { return 1 + static_cast<int>(random() % most); };
    const int window = seed < 80 ? up_to(100) : kRecurrent;
    const int batch = up_to(40);
    std::vector<Generation> tasks(up_to(3));
    for (Generation& task : tasks) {
      task = {random_tokens(random, up_to(150), kVocabulary),
              {.temperature = 0.5F * (random() % 3), .seed = random()},
              50,
              {7}};
      task.alternatives = 0;
      if (random() % 2 == 0) continue;
      task.sampling.temperature = 0.666F;
      task.sampling.entropy = {.pause = {3, 4}, .branches = up_to(3), .branch_steps = up_to(4)};
    }
    Bench plain({0, window}, {192, 64, 1, {32, 32}});
    plain.executor.height = height_of;
    const Outcome expected = run(plain, tasks);

    const int least = window == kRecurrent ? 2 : pages_for(window + batch + kPageTokens);
    const Capacity capacity{192, batch, up_to(12), {2 + up_to(5), least + up_to(4) - 1}};
    Bench bench({0, window}, capacity);
    bench.executor.height = height_of;
    bench.executor.stages = up_to(3);
    Oracle oracle(bench, seed);
    bench.engine.set_drafter(&oracle);
    const Outcome outcome = run(bench, tasks, &random, capacity);
    ASSERT_EQ(outcome.texts, expected.texts);
    drafted += outcome.drafted;
    for (const auto& [regime, count] : outcome.regimes) regimes[regime] += count;
  }
  EXPECT_GT(drafted, 500);
  EXPECT_GT(regimes[Regime::fork], 100);
  EXPECT_GT(regimes[Regime::pause], 50);
}

TEST(Branching, AForkKeepsTheBranchWithTheBestMeanAndSharesThePrompt) {
  std::mt19937 random(1);
  int overtaken = 0;
  for (int round = 0; round < 30; ++round) {
    Bench bench({0}, {256, 64, 4, {16}});
    // The first token is nearly a tie, so the second decides.
    bench.executor.height = [](Token best) { return best % 2 == 0 ? 30 : 4.6F; };
    const std::vector<Token> prompt = random_tokens(random, 100, kVocabulary);
    const Token best = bench.after(prompt, prompt.size() - 1);
    if (best % 2 == 0) continue;
    Sampling sampling{.temperature = 1, .top_p = 1, .min_p = 0};
    sampling.entropy = {.branches = 3, .branch_steps = 2};
    const Outcome outcome = run(bench, {{.prompt = prompt, .sampling = sampling, .max_tokens = 2, .alternatives = 0}});
    ASSERT_EQ(bench.executor.computed_rows, prompt.size() + 3);

    // Each branch alone, with the same draws.
    sampling.entropy->branches = 1;
    std::vector<Token> winner;
    double highest = -HUGE_VAL;
    for (const Token start : {best, 0, best == 1 ? 2 : 1}) {
      std::vector<Token> text = prompt;
      text.push_back(start);
      bench.engine.start({.prompt = text, .sampling = sampling, .max_tokens = 1, .alternatives = 0});
      std::vector<Sampled> next;
      while (next.empty()) next = bench.engine.step();
      const double logprob = (start == best ? 4.6 : 0) + next[0].score->logprob;
      if (logprob <= highest) continue;
      highest = logprob;
      winner = {start, next[0].token};
    }
    EXPECT_EQ(outcome.texts[0], winner);
    overtaken += winner[0] == best ? 0 : 1;
  }
  EXPECT_GT(overtaken, 0);
}

TEST(Branching, BranchesOfOneTokenCostNoRows) {
  Bench bench({0}, {256, 64, 4, {16}});
  bench.executor.height = [](Token) { return 4.6F; };
  const Sampling sampling{.entropy = EntropySettings{.branches = 3, .branch_steps = 1}};
  const Outcome outcome =
      run(bench, {{.prompt = {1, 2, 3}, .sampling = sampling, .max_tokens = 20, .alternatives = 0}});
  EXPECT_EQ(outcome.regimes.at(Regime::fork), 20);
  EXPECT_EQ(bench.executor.computed_rows, 3 + 19);
}

TEST(Entropy, APauseIsInsertedWholeAndNeverTwiceInARow) {
  Bench bench({0}, {256, 64, 4, {16}});
  bench.executor.height = [](Token) { return 0.01F; };
  const Sampling sampling{.entropy = EntropySettings{.pause = {3, 4}}};
  using ::testing::_;
  EXPECT_THAT(run(bench, {{.prompt = {1}, .sampling = sampling, .max_tokens = 7}}).texts[0],
              ElementsAre(3, 4, _, 3, 4, _, 3));
}

Lookup following(const std::vector<Token>& text, size_t first) {
  Lookup lookup;
  for (size_t size = first; size <= text.size(); ++size) lookup.follow(std::span(text).first(size));
  return lookup;
}

TEST(Lookup, FollowsTheLongestMatchAndRepeatsAPeriod) {
  const std::vector<Token> text = {1, 2, 3, 4, 5, 9, 3, 8, 1, 2, 3};
  EXPECT_THAT(following(text, 9).draft(text, 3), ElementsAre(4, 5, 9));
  const std::vector<Token> periodic = {7, 1, 2, 1, 2};
  EXPECT_THAT(following(periodic, 1).draft(periodic, 5), ElementsAre(1, 2, 1, 2, 1));
  EXPECT_THAT(following({1, 2, 3}, 1).chances(4), IsEmpty());
}

TEST(Lookup, GoesOnPastAnEdit) {
  const std::vector<Token> text = {1, 2, 3, 4, 5, 6, 7, 8, 20, 7, 21, 1, 2, 3, 4, 5, 99, 7};
  EXPECT_THAT(following(text, 12).draft(text, 1), ElementsAre(8));
}

// A sequence whose ending has been a copy for `copied` tokens.
Sequence copying(size_t copied) {
  Sequence sequence{.most_tokens = 1000};
  std::vector<Token>& text = sequence.history.tokens;
  for (size_t index = 0; index < 100 + copied; ++index) text.push_back(static_cast<Token>(index % 100));
  sequence.guessing.lookup = following(text, 100);
  return sequence;
}

size_t draft_length(Sequence sequence, double (*seconds)(int rows)) {
  Speculator speculator(nullptr, kVocabulary);
  for (int step = 0; step < 400; ++step) speculator.observe(1 + step % 16, seconds(1 + step % 16));
  Sequence* writers[] = {&sequence};
  speculator.propose(writers, 1, 15);
  return sequence.draft.size();
}

TEST(Speculator, TheLengthFollowsChancesAndCostsDownToZero) {
  const auto cheap = [](int rows) { return 1 + 0.02 * rows; };
  const auto dear = [](int rows) { return 1.0 * rows; };
  const auto stairs = [](int rows) { return rows <= 4 ? 1.0 : 4.0; };
  const auto sloping = [](int rows) { return 1 + 0.3 * rows; };
  EXPECT_EQ(draft_length(copying(60), cheap), 15);
  EXPECT_EQ(draft_length(copying(60), stairs), 3);
  EXPECT_EQ(draft_length(copying(60), dear), 0);
  EXPECT_EQ(draft_length(copying(1), sloping), 0);
  EXPECT_GT(draft_length(copying(20), sloping), 3);
}

TEST(StepCosts, AStallIsDoubtedAndThenForgotten) {
  StepCosts costs;
  costs.observe(1, 0.1);
  costs.observe(4, 5);
  EXPECT_LT(costs.seconds(4), 0.2);
  for (int round = 0; round < 1000; ++round) costs.observe(1, 0.1);
  EXPECT_LT(costs.seconds(4), 0.13);
}

TEST(StepCosts, OldPointsFollowASlowdown) {
  StepCosts costs;
  for (int round = 0; round < 20; ++round) {
    costs.observe(1, 0.1);
    costs.observe(8, 0.15);
  }
  EXPECT_NEAR(costs.seconds(8), 0.15, 0.005);
  for (int round = 0; round < 40; ++round) costs.observe(8, 0.3);
  EXPECT_NEAR(costs.seconds(8), 0.3, 0.01);
  EXPECT_GT(costs.seconds(1), 0.15);
}

}  // namespace
}  // namespace caravan::testing
