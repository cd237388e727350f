#include "engine/engine.h"

#include <gmock/gmock.h>

#include <deque>
#include <map>

#include "base/error.h"
#include "compute/cache_shape.h"
#include "model/executor.h"
#include "support/tiny_model.h"

namespace caravan::testing {
namespace {

constexpr int kVocabulary = 101;

// A model whose next token is a hash of all that each cache group can see.
template <class TokenAt>
Token next_token(const std::vector<int>& windows, int position, TokenAt token_at) {
  uint64_t hash = 0;
  for (size_t group = 0; group < windows.size(); ++group) {
    for (int seen = windows[group] == 0 ? 0 : std::max(0, position + 1 - windows[group]); seen <= position; ++seen) {
      hash = hash * 1000003 + token_at(group, seen);
    }
  }
  return static_cast<Token>((hash >> 8) % kVocabulary);
}

// Keeps tokens where a model would keep keys and values, so any mistake with pages changes the text.
class HashExecutor final : public Executor {
 public:
  HashExecutor(std::vector<int> windows, Capacity capacity)
      : windows_(std::move(windows)), capacity_(std::move(capacity)) {
    for (const int pages : capacity_.pages) slots_.emplace_back(pages, std::vector<Token>(kPageTokens, -1));
  }

  void submit(const Batch& batch) override {
    if (broken) fail("The device is gone.");
    move_if_asked();
    EXPECT_LT(in_flight_.size(), stages);
    EXPECT_LE(batch.tokens.size(), capacity_.batch_rows);
    EXPECT_LE(batch.readout_rows(), capacity_.readout_rows);
    computed_rows += batch.tokens.size();
    for (const PageCopy& copy : batch.copies) slots_[copy.group].at(copy.to) = slots_[copy.group].at(copy.from);
    auto token = batch.tokens.begin();
    for (const BatchSequence& sequence : batch.sequences) {
      for (int row = 0; row < sequence.rows; ++row, ++token) {
        for (size_t group = 0; group < windows_.size(); ++group)
          slot(sequence, group, sequence.first_position + row) = *token;
      }
    }
    logits_.clear();
    for (const BatchSequence& sequence : batch.sequences) {
      for (int row = sequence.rows - sequence.readout_rows; row < sequence.rows; ++row) {
        const Token best = next_token(windows_, sequence.first_position + row,
                                      [&](size_t group, int position) { return slot(sequence, group, position); });
        logits_.resize(logits_.size() + kVocabulary);
        logits_[logits_.size() - kVocabulary + best] = 1;
      }
    }
    in_flight_.push_back(logits_);
    most_in_flight = std::max(most_in_flight, in_flight_.size());
  }
  std::span<float> next() override {
    move_if_asked();
    logits_ = in_flight_.at(0);
    in_flight_.pop_front();
    return logits_;
  }
  int depth() const override { return stages; }

  int stages = 1;
  size_t most_in_flight = 0;
  std::optional<Capacity> moves_to;
  size_t computed_rows = 0;
  bool broken = false;

 private:
  void move_if_asked() {
    if (!moves_to) return;
    capacity_ = *std::exchange(moves_to, std::nullopt);
    in_flight_.clear();
    for (auto& group : slots_) std::ranges::fill(group, std::vector<Token>(kPageTokens, -1));
    throw Moved(capacity_);
  }

  Token& slot(const BatchSequence& sequence, size_t group, int position) {
    return slots_[group].at(sequence.pages[group].at(position / kPageTokens))[position % kPageTokens];
  }

  std::vector<int> windows_;
  Capacity capacity_;
  std::vector<std::vector<std::vector<Token>>> slots_;  // [group][page][token]
  std::vector<float> logits_;
  std::deque<std::vector<float>> in_flight_;
};

struct Bench {
  Bench(const std::vector<int>& group_windows, const Capacity& capacity)
      : windows(group_windows),
        executor(windows, capacity),
        engine(executor, tiny_spec(windows), capacity,
               [this](std::span<const int> written, std::span<const int> wanted) {
                 growths.emplace_back(written[0], wanted[0]);
                 return !memory_is_taken;
               }) {}

  SequenceId start(const std::vector<Token>& prompt, std::optional<int> most, std::vector<Token> ends = {}) {
    const SequenceId id = engine.start({prompt, {.temperature = 0}, most, std::move(ends)});
    texts[id] = prompt;
    return id;
  }
  // Checks every token against the model run with no cache.
  void step() {
    for (const Sampled& sampled : engine.step()) {
      std::vector<Token>& text = texts.at(sampled.sequence);
      ASSERT_EQ(sampled.token, next_token(windows, static_cast<int>(text.size()) - 1,
                                          [&](size_t /*group*/, int position) { return text[position]; }));
      text.push_back(sampled.token);
      latest[sampled.sequence] = sampled;
    }
  }
  void finish() {
    for (int steps = 0; !engine.idle(); ++steps) {
      ASSERT_LT(steps, 100000);
      step();
    }
  }

  std::vector<int> windows;
  HashExecutor executor;
  Engine engine;
  std::map<SequenceId, std::vector<Token>> texts;
  std::map<SequenceId, Sampled> latest;
  bool memory_is_taken = false;
  std::vector<std::pair<int, int>> growths;
};

TEST(Engine, AnyMixOfForksStopsStagesMovesAndScarcePagesGivesEachSequenceItsOwnText) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](size_t most) { return 1 + static_cast<int>(random() % most); };
    const int window = up_to(100);
    const int batch = up_to(90);
    const Capacity capacity{
        256, batch, up_to(4), {3 + up_to(8), pages_for(window + batch + kPageTokens) + up_to(6) - 1}};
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
