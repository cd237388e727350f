#include <gtest/gtest.h>

#include "base/error.h"
#include "engine/engine.h"
#include "model/cluster.h"
#include "model/reference.h"
#include "support/tiny_model.h"

namespace caravan::testing {
namespace {

// The f16 cache is the only rounding that matters. Logits have a deviation above 1.
constexpr float kTolerance = 0.01F;
constexpr int kTokens = 200;

Slice slice(Range layers, Range heads = {0, 6}, Range channels = {0, 96}, Range vocabulary = {0, 101}) {
  return {layers, std::vector<LayerSlice>(layers.size(), {heads, channels}), vocabulary};
}

class Forward : public ::testing::Test {
 protected:
  std::vector<float> logits(const Stages& stages, WeightType type = WeightType::f32) const {
    Cluster cluster(spec, RandomSource(spec, type), stages, capacity);
    return logits_of(cluster);
  }
  std::vector<float> logits_of(Executor& executor) const {
    std::vector<float> all;
    Engine(executor, spec, capacity).score(tokens, [&](std::span<const float> row) {
      all.insert(all.end(), row.begin(), row.end());
    });
    return all;
  }
  std::vector<float> alone(WeightType type = WeightType::f32) const { return logits({{Slice::whole(spec)}}, type); }
  std::vector<float> reference() const { return Reference(spec, RandomSource(spec, WeightType::f32)).logits(tokens); }

  std::mt19937 random{1};
  ModelSpec spec = tiny_spec({0, 0, 0});
  Capacity capacity{kTokens + 20, 50, 50, {8}};
  std::vector<Token> tokens = random_tokens(random, kTokens, spec.vocabulary);
};

TEST_F(Forward, MatchesAPlainTransformer) { EXPECT_LT(largest_difference(alone(), reference()), kTolerance); }

TEST_F(Forward, TwoUnequalTensorRanksMatchOne) {
  // The cut falls inside the first group of heads, so both ranks hold its KV head.
  const Stages ranks = {{slice({0, 3}, {0, 2}, {0, 64}, {0, 30}), slice({0, 3}, {2, 6}, {64, 96}, {30, 101})}};
  EXPECT_LT(largest_difference(logits(ranks), alone()), kTolerance);
  // Summing in another order re-rolls the rounding of int8 activations.
  EXPECT_LT(largest_difference(logits(ranks, WeightType::q8_0), alone(WeightType::q8_0)), 0.25F);
}

TEST_F(Forward, ARankMayHoldNothing) {
  EXPECT_TRUE(same_bits(logits({{slice({0, 3}), slice({0, 3}, {6, 6}, {96, 96}, {101, 101})}}), alone()));
}

TEST_F(Forward, ACutThroughABlockIsRefused) {
  EXPECT_THROW(logits({{slice({0, 3}, {0, 6}, {0, 40})}}, WeightType::q4_0), Error);
}

TEST_F(Forward, TwoPipelineStagesGiveTheSameBitsAsOne) {
  for (const bool tied : {false, true}) {
    spec.tied_output = tied;
    EXPECT_TRUE(same_bits(logits({{slice({0, 1})}, {slice({1, 3})}}, WeightType::q4_0), alone(WeightType::q4_0)));
  }
}

TEST_F(Forward, TwoLocalStagesHoldEachWeightOnceAndGiveTheSameBitsAsOne) {
  spec.embedding_scale = 3;
  for (const bool tied : {false, true}) {
    spec.tied_output = tied;
    const Slice first = Slice::local_stage(spec, {0, 2});
    const Slice last = Slice::local_stage(spec, {2, 3});
    for (const TensorSpec& tensor : tensor_specs(spec)) {
      EXPECT_NE(holds(first, spec, tensor), holds(last, spec, tensor)) << tensor.name;
    }
    const RandomSource source(spec, WeightType::q4_0);
    const std::unique_ptr<Backend> backend = cpu::make_backend(cpu::choose_isa(), 1);
    Shard front(*backend, spec, first, CutWeights(source, spec, first), KvType::f16, capacity);
    Shard back(*backend, spec, last, CutWeights(source, spec, last), KvType::f16, capacity);
    LocalExecutor executor(back, &front);
    EXPECT_TRUE(same_bits(logits_of(executor), alone(WeightType::q4_0)));
  }
}

TEST_F(Forward, AStageMayHaveItsOwnRanks) {
  const Stages stages = {{slice({0, 2})},
                         {slice({2, 3}, {0, 5}, {0, 32}, {0, 70}), slice({2, 3}, {5, 6}, {32, 96}, {70, 101})}};
  EXPECT_LT(largest_difference(logits(stages), alone()), kTolerance);
}

TEST_F(Forward, WindowedAndFullLayersMix) {
  const std::vector<float> without_windows = alone();
  spec = tiny_spec({9, 0, 9});
  // Two pages cannot hold the sequence, so the windowed layers must be reusing theirs.
  capacity.pages = {2, 4};
  const std::vector<float> mixed = alone();
  EXPECT_LT(largest_difference(mixed, reference()), kTolerance);
  EXPECT_GT(largest_difference(mixed, without_windows), 1);
}

TEST_F(Forward, RanksMaySplitExpertsByChannelsOrWhole) {
  for (LayerSpec& layer : spec.layers) {
    layer.feed_forward_bias = false;
    layer.head_norms = layer.post_norms = layer.fused_heads = true;
    layer.experts = {5, 2};
  }
  const auto with_experts = [](Slice part, Range experts) {
    for (LayerSlice& layer : part.parts) layer.experts = experts;
    return part;
  };
  const Stages by_channels = {{with_experts(slice({0, 3}, {0, 2}, {0, 64}, {0, 30}), {0, 5}),
                               with_experts(slice({0, 3}, {2, 6}, {64, 96}, {30, 101}), {0, 5})}};
  const Stages whole = {{with_experts(slice({0, 3}, {0, 2}, {0, 96}, {0, 30}), {0, 2}),
                         with_experts(slice({0, 3}, {2, 6}, {0, 96}, {30, 101}), {2, 5}),
                         with_experts(slice({0, 3}, {6, 6}, {0, 96}, {101, 101}), {5, 5})}};
  EXPECT_LT(largest_difference(logits(by_channels), alone()), kTolerance);
  EXPECT_LT(largest_difference(logits(whole), alone()), kTolerance);
}

TEST_F(Forward, AForkSharesItsParentsPagesAndLeavesThemIntact) {
  Cluster cluster(spec, RandomSource(spec, WeightType::f32), {{Slice::whole(spec)}}, capacity);
  Engine engine(cluster, spec, capacity);
  std::vector<Token> parent(tokens.begin(), tokens.begin() + 100);
  std::vector<Token> fork(tokens.begin(), tokens.begin() + 90);
  fork.push_back((tokens[90] + 1) % spec.vocabulary);

  engine.start({parent});
  engine.step();
  parent.push_back(engine.step().at(0).token);
  engine.start({fork});
  const std::vector<Sampled> sampled = engine.step();
  ASSERT_EQ(sampled.size(), 2);
  EXPECT_EQ(sampled[1].reused_tokens, 90);
  EXPECT_EQ(cluster.computed_rows, 102);
  EXPECT_EQ(cluster.copied_pages, 1);

  const std::span<const float> together = cluster.latest_logits;
  tokens = parent;
  EXPECT_TRUE(same_bits(together.first(spec.vocabulary), std::span<const float>(alone()).last(spec.vocabulary)));
  tokens = fork;
  EXPECT_TRUE(same_bits(together.last(spec.vocabulary), std::span<const float>(alone()).last(spec.vocabulary)));
}

}  // namespace
}  // namespace caravan::testing
