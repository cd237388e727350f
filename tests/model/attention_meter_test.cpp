#include <gtest/gtest.h>

#include "model/cluster.h"
#include "model/reference.h"
#include "support/signals.h"
#include "support/tiny_model.h"

namespace caravan::testing {
namespace {

// The f16 cache is the only rounding that matters.
constexpr float kSignalTolerance = 0.005F;
// Enough that one batch of them all needs several rounds.
constexpr int kMeteredTokens = 300;

struct Machine {
  Machine(const ModelSpec& spec, const Capacity& capacity, int threads = 1, KvType kv = KvType::f16)
      : backend(cpu::make_backend(cpu::choose_isa(), threads)),
        shard(*backend, spec, Slice::whole(spec),
              CutWeights(RandomSource(spec, WeightType::f32), spec, Slice::whole(spec)), kv, capacity) {}

  std::unique_ptr<Backend> backend;
  Shard shard;
  LocalExecutor executor{shard};
};

class Meter : public ::testing::Test {
 protected:
  static Capacity capacity(int batch) { return {kMeteredTokens, batch, batch, {10, 10}}; }

  Reading read(int batch, int threads = 1, KvType kv = KvType::f16, bool reads_attention = true) const {
    Machine machine(spec, capacity(batch), threads, kv);
    return read_signals(machine.executor, capacity(batch), tokens, reads_attention);
  }

  std::mt19937 random{1};
  ModelSpec spec = tiny_spec({0, 0});
  std::vector<Token> tokens = random_tokens(random, kMeteredTokens, spec.vocabulary);
};

TEST_F(Meter, MatchesAPlainTransformerWithAndWithoutAWindow) {
  for (const int window : {0, 1, 64, 70}) {
    spec = tiny_spec({0, window});
    Signals expected;
    Reference(spec, RandomSource(spec, WeightType::f32)).logits(tokens, &expected);
    EXPECT_LT(signal_difference(read(16).signals, expected), kSignalTolerance) << window;
    EXPECT_LT(signal_difference(read(16, 1, KvType::q8_0).signals, expected), 0.1F) << window;
  }
}

TEST_F(Meter, GivesTheSameBitsInAnyBatchOnAnyThreads) {
  for (const int window : {0, 70}) {
    spec = tiny_spec({0, window});
    const Signals whole = read(kMeteredTokens).signals;
    for (const auto& [batch, threads] : {std::pair{1, 1}, {16, 2}, {77, 3}}) {
      EXPECT_TRUE(same_signals(read(batch, threads).signals, whole)) << window << ", " << batch;
    }
  }
}

TEST_F(Meter, ChangesNoLogitAndGivesNothingUnasked) {
  const Reading unasked = read(50, 1, KvType::f16, false);
  EXPECT_TRUE(unasked.signals.empty());
  EXPECT_TRUE(same_bits(read(50).logits, unasked.logits));
}

TEST_F(Meter, OnlyTheReadoutRowsOfThoseWhoAskGetSignals) {
  const Signals alone = read(kMeteredTokens).signals;
  Batch batch{{},
              {{70, 0, 3, {{0, 1}}, 0, true},
               {9, 0, 2, {{2}}, 0, false},
               {5, 0, 0, {{3}}, 0, true},
               {66, 0, 16, {{4, 5}}, 0, true}}};
  for (const BatchSequence& sequence : batch.sequences) {
    batch.tokens.insert(batch.tokens.end(), tokens.begin(), tokens.begin() + sequence.rows);
  }
  Signals expected(alone.begin() + 67, alone.begin() + 70);
  expected.resize(5);
  expected.insert(expected.end(), alone.begin() + 50, alone.begin() + 66);

  // Two lanes cut the batch inside the second sequence.
  for (const int lanes : {1, 2}) {
    Machine machine(spec, {kMeteredTokens, 150, 21, {10}, lanes});
    machine.executor.submit(batch);
    EXPECT_TRUE(same_signals(machine.executor.attention(), expected)) << lanes;
    machine.executor.submit({{1}, {{1, 0, 1, {{6}}}}});
    EXPECT_TRUE(machine.executor.attention().empty());
  }
}

TEST_F(Meter, RanksOfALaterStageMayHoldUnequalHeadsOrNone) {
  const auto slice = [](int layer, Range heads, Range channels, Range vocabulary) {
    return Slice{{layer, layer + 1}, {{heads, channels}}, vocabulary};
  };
  const Stages stages = {{slice(0, {0, 6}, {0, 96}, {0, 101})},
                         {slice(1, {0, 2}, {0, 32}, {0, 70}), slice(1, {2, 2}, {32, 64}, {70, 70}),
                          slice(1, {2, 6}, {64, 96}, {70, 101})}};
  Cluster cluster(spec, RandomSource(spec, WeightType::f32), stages, capacity(kMeteredTokens));
  EXPECT_LT(signal_difference(read_signals(cluster, capacity(kMeteredTokens), tokens).signals, read(50).signals),
            1e-5F);
}

TEST_F(Meter, ThePlanHoldsOneRowOfALongContextAndLessForAWindow) {
  const Capacity longest{131072, 512, 512, {2048}};
  const size_t row = sizeof(float) * 131072 * spec.layers[1].heads;
  const size_t bytes = AttentionMeter::bytes(spec, Slice::whole(spec), longest);
  EXPECT_GT(bytes, row);
  EXPECT_LT(bytes, 2 * row);
  spec = tiny_spec({0, 1024});
  EXPECT_LT(AttentionMeter::bytes(spec, Slice::whole(spec), longest), row / 4);
}

}  // namespace
}  // namespace caravan::testing
