#include <cmath>
#include <numeric>

#include "engine/hash_model.h"
#include "engine/pacer.h"

namespace caravan::testing {
namespace {

TEST(Engine, AnyMixOfForksStopsStagesMovesAndScarcePagesGivesEachSequenceItsOwnText) {
  for (unsigned seed = 0; seed < 220; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](size_t most) { return 1 + static_cast<int>(random() % most); };
    const int window = seed < 150 ? up_to(100) : kRecurrent;
    const int batch = up_to(90);
    const int least = window == kRecurrent ? 2 : pages_for(window + batch + kPageTokens);
    const Capacity capacity{256, batch, up_to(4), {3 + up_to(8), least + up_to(6) - 1}};
    Bench bench({0, window}, capacity);
    bench.executor.stages = up_to(4);
    std::map<SequenceId, size_t> lengths;
    for (int action = 0; action < 60; ++action) {
      const SequenceId other = up_to(bench.texts.size() + 1);
      if (random() % 12 == 0) {
        bench.engine.stop(other);
        lengths.erase(other);
      } else if (random() % 4 == 0) {
        std::vector<Token> prompt = random_tokens(random, up_to(200), kVocabulary);
        if (const auto found = bench.texts.find(other); found != bench.texts.end()) {
          std::copy_n(found->second.begin(),
                      std::min<size_t>({found->second.size(), prompt.size(), 1 + random() % 250}), prompt.begin());
        }
        const int most = up_to(50);
        lengths[bench.start(prompt, most)] = prompt.size() + most;
      }
      if (seed % 2 == 0 && random() % 15 == 0) bench.executor.moves_to = capacity;
      if (seed % 5 < 2) bench.engine.limit_prompt_rows(up_to(40));
      bench.memory_is_taken = seed % 3 == 0 && random() % 3 == 0;
      bench.step();
      for (const Failure& failure : bench.engine.take_failures()) {
        ASSERT_TRUE(bench.memory_is_taken);
        lengths.erase(failure.sequence);
      }
    }
    bench.memory_is_taken = false;
    bench.finish();
    for (const auto& [id, length] : lengths) ASSERT_EQ(bench.texts[id].size(), length);
    ASSERT_EQ(bench.engine.pages().held, 0);
  }
}

class OneEngine : public ::testing::Test {
 protected:
  std::mt19937 random{1};
  Bench bench{{0}, {256, 64, 4, {16}}};
  std::vector<Token> prompt = random_tokens(random, 150, kVocabulary);
};

TEST_F(OneEngine, ALaterTurnComputesOnlyWhatIsNew) {
  const SequenceId first = bench.start(prompt, 10);
  bench.finish();
  prompt = bench.texts[first];
  prompt.push_back(5);
  const SequenceId second = bench.start(prompt, 1);
  bench.finish();
  EXPECT_EQ(bench.latest[second].reused_tokens, 159);
  EXPECT_EQ(bench.executor.computed_rows, 161);

  bench.engine.clear_cache();
  const SequenceId third = bench.start(prompt, 1);
  bench.finish();
  EXPECT_EQ(bench.latest[third].reused_tokens, 0);
}

TEST_F(OneEngine, SamplesOfOnePromptComputeItOnce) {
  for (int sample = 0; sample < 3; ++sample) bench.start(prompt, 1);
  bench.finish();
  EXPECT_EQ(bench.executor.computed_rows, prompt.size() + 2);
}

TEST_F(OneEngine, APromptsChunksAndSeparateSequencesFillAPipeline) {
  bench.executor.stages = 3;
  bench.start(prompt, 1);
  bench.finish();
  EXPECT_EQ(std::exchange(bench.executor.most_in_flight, 0), 3);
  for (const Token first : {1, 2, 3}) bench.start({first}, 9);
  bench.finish();
  EXPECT_EQ(bench.executor.most_in_flight, 3);
}

TEST_F(OneEngine, AfterAMoveToLessRoomOnlyWhatNoLongerFitsFails) {
  const SequenceId large = bench.start(prompt, 50);
  const SequenceId small = bench.start({1, 2, 3}, 200);
  for (int step = 0; step < 10; ++step) bench.step();
  bench.executor.moves_to = Capacity{128, 64, 4, {16}};
  bench.step();
  EXPECT_THAT(bench.engine.take_failures(), ::testing::ElementsAre(::testing::Field(&Failure::sequence, large)));
  bench.finish();
  EXPECT_EQ(bench.texts[small].size(), 128);
}

TEST_F(OneEngine, ScoringShowsEachRowOnceThroughAMove) {
  bench.executor.stages = 2;
  int position = 0;
  bench.engine.score(prompt, [&](std::span<const float> logits) {
    EXPECT_EQ(logits[next_token({0}, position, [&](size_t, int at) { return prompt[at]; })], 1);
    if (++position == 41) bench.executor.moves_to = Capacity{256, 64, 3, {16}};
  });
  EXPECT_EQ(position, prompt.size());
}

TEST_F(OneEngine, EndsAtAnEndTokenOrTheContext) {
  const SequenceId unlimited = bench.start(prompt, std::nullopt);
  bench.finish();
  EXPECT_EQ(bench.texts[unlimited].size(), 256);
  EXPECT_EQ(bench.latest[unlimited].finish, Finish::length);

  const SequenceId ended = bench.start(prompt, std::nullopt, {-1, bench.texts[unlimited][150]});
  bench.finish();
  EXPECT_EQ(bench.texts[ended].size(), 151);
  EXPECT_EQ(bench.latest[ended].finish, Finish::end_token);
}

TEST_F(OneEngine, MemoryIsAskedForOnlyBeforeUntouchedPages) {
  bench.start(prompt, 60);
  bench.finish();
  bench.engine.clear_cache();
  bench.start(prompt, 60);
  bench.finish();
  EXPECT_EQ(bench.growths, (std::vector<std::pair<int, int>>{{0, 1}, {1, 2}, {2, 3}, {3, 4}}));
}

TEST_F(OneEngine, WhenMemoryIsTakenFinishedSequencesGiveUpTheirPages) {
  bench.start(prompt, 1);
  bench.finish();
  bench.memory_is_taken = true;
  const SequenceId other = bench.start(random_tokens(random, 150, kVocabulary), 20);
  bench.finish();
  EXPECT_EQ(bench.texts[other].size(), 170);
}

TEST_F(OneEngine, WhenMemoryIsTakenTheSequenceThatNeedsMoreFailsAlone) {
  const SequenceId starved = bench.start(random_tokens(random, 60, kVocabulary), 100);
  const SequenceId other = bench.start(random_tokens(random, 4, kVocabulary), 100);
  bench.step();
  bench.memory_is_taken = true;
  EXPECT_THAT([&] { bench.finish(); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("grow past 64 tokens")));
  EXPECT_EQ(bench.texts[starved].size(), 65);
  EXPECT_EQ(bench.texts[other].size(), 104);
  EXPECT_TRUE(bench.engine.idle());

  EXPECT_THROW(bench.engine.score(prompt, [](std::span<const float>) {}), Error);
  bench.memory_is_taken = false;
  const SequenceId later = bench.start(prompt, 10);
  bench.finish();
  EXPECT_EQ(bench.texts[later].size(), 160);
}

TEST_F(OneEngine, AWriterGetsATokenInEveryStepAndAShortPromptPassesALongOne) {
  bench.engine.limit_prompt_rows(8);
  const SequenceId longer = bench.start(prompt, 1);
  const SequenceId shorter = bench.start(random_tokens(random, 12, kVocabulary), 100);
  for (int step = 0; step < 13; ++step) bench.step();
  EXPECT_EQ(bench.texts[shorter].size(), 12 + 11);
  EXPECT_EQ(bench.engine.work().prompt_rows, 13 * 8);
  EXPECT_FALSE(bench.latest.contains(longer));
  EXPECT_TRUE(bench.engine.is_writing());
}

TEST_F(OneEngine, AStoppedPromptGoesOnFromWhereItWas) {
  const SequenceId first = bench.start(prompt, 1);
  bench.step();
  EXPECT_EQ(bench.engine.pages().held, 1);
  bench.engine.stop(first);
  EXPECT_EQ(bench.engine.pages().held, 0);
  EXPECT_EQ(bench.engine.pages().cached, 1);
  bench.start(prompt, 1);
  bench.finish();
  EXPECT_EQ(bench.executor.computed_rows, prompt.size());
}

TEST(Engine, AChatThatDropsALongReasoningFindsTheWindowAtTheEndOfItsPrompt) {
  std::mt19937 random(1);
  Bench bench({0, 100}, {2048, 64, 4, {32, pages_for(2 * 100 + 3 * kPageTokens)}});
  std::vector<Token> prompt = random_tokens(random, 330, kVocabulary);
  for (int turn = 0; turn < 3; ++turn) {
    const size_t known = prompt.size() - 50;
    const SequenceId id = bench.start(prompt, 400);
    bench.finish();
    EXPECT_EQ(bench.latest[id].reused_tokens, turn == 0 ? 0 : known);
    prompt.resize(prompt.size() - 3);
    prompt.push_back((bench.texts[id][prompt.size()] + 1) % kVocabulary);
    std::ranges::copy(random_tokens(random, 49, kVocabulary), std::back_inserter(prompt));
  }
}

class RecurrentEngine : public ::testing::Test {
 protected:
  // How much of the prompt came from the cache.
  int reused(std::vector<Token> start, size_t more) {
    std::ranges::copy(random_tokens(random, more, kVocabulary), std::back_inserter(start));
    latest = bench.start(start, 40);
    bench.finish();
    return bench.latest[latest].reused_tokens;
  }
  std::vector<Token> first(size_t count) const { return {prompt.begin(), prompt.begin() + static_cast<int>(count)}; }

  std::mt19937 random{1};
  Bench bench{{0, kRecurrent}, {512, 64, 4, {32, 4}}};
  std::vector<Token> prompt = random_tokens(random, 147, kVocabulary);
  SequenceId latest = 0;
};

TEST_F(RecurrentEngine, AChatReusesEveryTurn) {
  EXPECT_EQ(reused(prompt, 0), 0);
  for (int turn = 0; turn < 4; ++turn) {
    const std::vector<Token> text = bench.texts[latest];
    EXPECT_EQ(reused(text, 30), text.size() - 1);
  }
}

TEST_F(RecurrentEngine, AChatThatDropsItsReasoningGoesOnFromTheEndOfThePrompt) {
  reused(prompt, 0);
  for (int turn = 0; turn < 6; ++turn) {
    const size_t known = prompt.size() - 8;
    prompt = first(known);
    std::ranges::copy(random_tokens(random, 40, kVocabulary), std::back_inserter(prompt));
    EXPECT_GE(reused(prompt, 0), known);
  }
}

TEST_F(RecurrentEngine, TheThirdUseOfASystemPromptFindsItsState) {
  reused(first(70), 60);
  EXPECT_EQ(reused(first(70), 60), 0);
  EXPECT_EQ(reused(first(70), 60), 70);
  EXPECT_EQ(reused(first(70), 60), 70);
}

TEST_F(RecurrentEngine, SamplesOfOnePromptComputeItOnce) {
  for (int sample = 0; sample < 3; ++sample) bench.start(prompt, 1);
  bench.finish();
  EXPECT_EQ(bench.executor.computed_rows, prompt.size() + 2);
}

TEST(Engine, APreemptedSequenceWaitsForRoomAndReplaysOnce) {
  std::mt19937 random(1);
  Bench bench({0}, {256, 64, 4, {4}});
  bench.start(random_tokens(random, 60, kVocabulary), 190);
  bench.start(random_tokens(random, 60, kVocabulary), 190);
  bench.finish();
  EXPECT_EQ(bench.engine.work().preemptions, 1);
  EXPECT_LE(bench.executor.computed_rows, 2 * 250 + 128);
}

TEST(Engine, EmbeddingsAndPromptScoresCountEachRowOnceAmongOtherWork) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](size_t most) { return 1 + static_cast<int>(random() % most); };
    const Capacity capacity{256, up_to(70), up_to(5), {3 + up_to(4)}};
    Bench bench({0}, capacity);
    bench.executor.stages = up_to(3);
    const std::vector<Token> prompt = random_tokens(random, up_to(150), kVocabulary);
    bench.start(prompt, 100);
    const SequenceId embedded = bench.start({.prompt = prompt, .embeds = true});
    const SequenceId scored = bench.start(
        {.prompt = prompt, .sampling = {.temperature = 0}, .max_tokens = 1, .alternatives = 1, .scores_prompt = true});
    for (int steps = up_to(20); steps > 0; --steps) bench.step();
    bench.executor.moves_to = capacity;
    bench.finish();

    const std::vector<float>& embedding = bench.latest[embedded].embedding;
    const std::vector<TokenScore>& scores = bench.latest[scored].prompt_scores;
    ASSERT_EQ(scores.size(), prompt.size() - 1);
    std::vector<double> counts(tiny_spec({0}).width);
    for (size_t position = 0; position < prompt.size(); ++position) {
      const Token best = bench.after(prompt, position);
      ++counts[best % counts.size()];
      if (position == scores.size()) break;
      ASSERT_EQ(scores[position].alternatives.at(0).token, best);
      ASSERT_NEAR(scores[position].logprob, (prompt[position + 1] == best) - std::log(kVocabulary - 1 + M_E), 1e-5);
    }
    const double length = std::sqrt(std::inner_product(counts.begin(), counts.end(), counts.begin(), 0.0));
    for (size_t index = 0; index < counts.size(); ++index)
      ASSERT_NEAR(embedding.at(index), counts[index] / length, 1e-6);
  }
}

TEST_F(OneEngine, AConstraintDecidesTokensAndFailsAlone) {
  struct Counting final : Constraint {
    void mask(std::span<float> logits) override {
      if (next == 3) fail("too many");
      std::ranges::fill(logits, kForbidden);
      logits[next] = 0;
    }
    void accept(Token token) override { next = token + 1; }
    Token next = 0;
  };
  const SequenceId counting = bench.engine.start({.prompt = {7}, .constraint = std::make_shared<Counting>()});
  const SequenceId other = bench.engine.start({.prompt = {8}, .max_tokens = 6});
  std::map<SequenceId, std::vector<Token>> texts;
  for (int step = 0; step < 6; ++step) {
    for (const Sampled& sampled : bench.engine.step()) texts[sampled.sequence].push_back(sampled.token);
  }
  EXPECT_THAT(texts[counting], ::testing::ElementsAre(0, 1, 2));
  EXPECT_EQ(texts[other].size(), 6);
  EXPECT_THAT(bench.engine.take_failures(), ::testing::ElementsAre(::testing::Field(&Failure::message, "too many")));
}

TEST(Pacer, StepsSettleUnderTheirTimeAndSlowModelsStillRead) {
  for (const auto& [step, row] : {std::pair(0.03, 0.005), std::pair(0.005, 0.0003), std::pair(0.4, 0.03)}) {
    Pacer pacer;
    pacer.observe(true, 0, step);
    double seconds = 0;
    for (int round = 0; round < 40; ++round) {
      const int rows = pacer.prompt_rows(true);
      pacer.observe(true, rows, seconds = step + rows * row);
    }
    EXPECT_GT(seconds, 1.25 * step);
    EXPECT_THAT(seconds, ::testing::AllOf(::testing::Gt(0.1), ::testing::Le(std::max(0.15, 1.6 * step))));
  }
}

TEST_F(OneEngine, RefusesBadPrompts) {
  EXPECT_THROW(bench.start({}, 1), Error);
  EXPECT_THROW(bench.start({kVocabulary}, 1), Error);
  EXPECT_THROW(bench.start({-1}, 1), Error);
  EXPECT_THROW(bench.start(std::vector<Token>(256), 1), Error);
  EXPECT_TRUE(bench.engine.idle());
}

TEST_F(OneEngine, AFailedStepEndsItsSequencesAndLeaksNoPages) {
  for (int round = 0; round < 20; ++round) {
    bench.start(random_tokens(random, 150, kVocabulary), 5);
    bench.step();
    bench.executor.broken = true;
    EXPECT_THROW(bench.step(), Error);
    EXPECT_TRUE(bench.engine.idle());
    bench.executor.broken = false;
  }
  const SequenceId last = bench.start(prompt, 100);
  bench.finish();
  EXPECT_EQ(bench.texts[last].size(), 250);
}

}  // namespace
}  // namespace caravan::testing
