// Delta rules, shared caches, shared experts, sinks and encoders, under every way of running a model. What they
// compute is judged by transformers, in the acceptance tests.

#include <gtest/gtest.h>

#include "base/error.h"
#include "engine/engine.h"
#include "model/cluster.h"
#include "support/tiny_model.h"

namespace caravan::testing {
namespace {

constexpr int kModernTokens = 90;

// Right about two times in three.
class Guesser final : public Drafter {
 public:
  explicit Guesser(std::vector<Token> text) : text_(std::move(text)) {}

  void propose(std::span<Sequence* const> writers, int /*rows*/, int spare_rows) override {
    Sequence& sequence = *writers[0];
    for (int ahead = 0; ahead < std::min({5, spare_rows, sequence.room_for_draft()}); ++ahead) {
      sequence.draft.push_back(random_() % 3 == 0 ? 0 : text_[sequence.history.tokens.size() + ahead]);
    }
  }
  void observe(int /*rows*/, double /*seconds*/) override {}

 private:
  std::vector<Token> text_;
  std::mt19937 random_{3};
};

class Modern : public ::testing::TestWithParam<ModelSpec> {
 protected:
  Capacity capacity(int batch = 50, int lanes = 1) const {
    return {2 * kModernTokens, batch, batch, std::vector<int>(2, 8), lanes};
  }

  std::vector<float> logits(Executor& executor, int batch = 50) const {
    std::vector<float> all;
    Engine(executor, spec, capacity(batch)).score(tokens, [&](std::span<const float> row) {
      all.insert(all.end(), row.begin(), row.end());
    });
    return all;
  }
  std::vector<float> logits(const Stages& stages, int batch = 50) const {
    Cluster cluster(spec, source, stages, capacity(batch));
    return logits(cluster, batch);
  }
  std::vector<float> alone() const { return logits({{Slice::whole(spec)}}); }

  // Each token, and then its log-probability.
  static std::vector<float> reply(Engine& engine, const std::vector<Token>& prompt, int* reused = nullptr,
                                  int* drafted = nullptr) {
    std::vector<float> results;
    engine.start({.prompt = prompt, .sampling = {.seed = 5}, .max_tokens = 40, .alternatives = 0});
    while (!engine.idle()) {
      for (const Sampled& sampled : engine.step()) {
        results.insert(results.end(), {static_cast<float>(sampled.token), sampled.score->logprob});
        if (reused != nullptr) *reused = sampled.reused_tokens;
        if (drafted != nullptr) *drafted += sampled.was_drafted ? 1 : 0;
      }
    }
    return results;
  }

  std::mt19937 random{1};
  const ModelSpec spec = GetParam();
  const RandomSource source{spec, WeightType::f32};
  const std::vector<Token> tokens = random_tokens(random, kModernTokens, spec.vocabulary);
};

TEST_P(Modern, EveryBatchSizeGivesTheSameBits) {
  validate(spec);
  const std::vector<float> expected = alone();
  EXPECT_GT(largest_difference(expected, std::vector<float>(expected.size())), 1);
  for (const int batch : {1, 7, 16, kModernTokens})
    EXPECT_TRUE(same_bits(logits({{Slice::whole(spec)}}, batch), expected)) << batch;
}

TEST_P(Modern, CacheReuseAndDraftsGiveTheSameBits) {
  Cluster cluster(spec, source, {{Slice::whole(spec)}}, capacity());
  Engine engine(cluster, spec, capacity());
  const std::vector<float> expected = reply(engine, tokens);
  int reused = 0;
  EXPECT_TRUE(same_bits(reply(engine, tokens, &reused), expected));
  EXPECT_EQ(reused, kModernTokens - 1);

  std::vector<Token> text = tokens;
  for (size_t index = 0; index < expected.size(); index += 2) text.push_back(static_cast<Token>(expected[index]));
  Guesser guesser(text);
  engine.set_drafter(&guesser);
  int drafted = 0;
  EXPECT_TRUE(same_bits(reply(engine, tokens, nullptr, &drafted), expected));
  EXPECT_GT(drafted, 10);
}

TEST_P(Modern, StagesGiveTheSameBits) {
  const Slice first = Slice::local_stage(spec, {0, 1});
  const Slice last = Slice::local_stage(spec, {1, 4});
  const std::unique_ptr<Backend> backend = cpu::make_backend(cpu::choose_isa(), 2);
  Shard front(*backend, spec, first, CutWeights(source, spec, first), KvType::f16, capacity());
  Shard back(*backend, spec, last, CutWeights(source, spec, last), KvType::f16, capacity());
  LocalExecutor executor(back, &front);
  EXPECT_TRUE(same_bits(logits(executor), alone()));
  EXPECT_TRUE(
      same_bits(logits({{{first.layers, first.parts, first.vocabulary}}, {{last.layers, last.parts, last.vocabulary}}}),
                alone()));
}

TEST_P(Modern, UnequalTensorRanksMatchOne) {
  for (const bool cuts_experts : {false, true}) {
    std::vector<Slice> ranks(3, Slice::whole(spec));
    const auto split = [&](const auto& range_in, int at) {
      const int end = range_in(ranks[0]).end;
      at = std::min(at, end);
      range_in(ranks[0]) = {0, 0};
      range_in(ranks[1]) = {0, at};
      range_in(ranks[2]) = {at, end};
    };
    split([](Slice& slice) -> Range& { return slice.vocabulary; }, 30);
    for (int layer = 0; layer < 4; ++layer) {
      const auto part = [&](Range LayerSlice::*range) {
        return [=](Slice& slice) -> Range& { return slice.parts[layer].*range; };
      };
      split(part(&LayerSlice::heads), 1);
      split(part(&LayerSlice::shared_channels), 32);
      cuts_experts&& spec.layers[layer].experts.count > 0 ? split(part(&LayerSlice::experts), 2)
                                                          : split(part(&LayerSlice::channels), 64);
    }
    EXPECT_LT(largest_difference(logits({ranks}), alone()), 0.02F);
  }
}

TEST_P(Modern, TwoLanesGiveTheSameBits) {
  const Slice whole = Slice::whole(spec);
  const std::unique_ptr<Backend> backend = cpu::make_backend(cpu::choose_isa(), 1);
  Shard shard(*backend, spec, whole, CutWeights(source, spec, whole), KvType::f16, capacity(kModernTokens, 2));
  Batch batch{tokens, {{kModernTokens, 0, 1}}};
  for (const int window : cache_windows(spec))
    batch.sequences[0].pages.push_back(window == kRecurrent ? PageTable(6) : PageTable{0, 1});
  Collective nobody;
  forward(shard, batch, nobody);
  EXPECT_TRUE(same_bits(shard.readout(shard.lanes[1]), std::span<const float>(alone()).last(spec.vocabulary)));
}

INSTANTIATE_TEST_SUITE_P(Kinds, Modern, ::testing::ValuesIn(modern_specs()));

TEST(Encoder, ATextGetsTheSameVectorInAnyCompanyAndEveryTokenSeesTheLast) {
  ModelSpec spec = tiny_encoder();
  spec.pooling = Pooling::first;
  const Slice whole = Slice::whole(spec);
  const Capacity capacity{300, 300, 4, {12}};
  const RandomSource source(spec, WeightType::f32);
  const std::unique_ptr<Backend> backend = cpu::make_backend(cpu::choose_isa(), 2);
  Shard shard(*backend, spec, whole, CutWeights(source, spec, whole), KvType::f16, capacity);
  LocalExecutor executor(shard);
  Engine engine(executor, spec, capacity);
  engine.limit_prompt_rows(8);
  const auto embed_all = [&](std::span<const std::vector<Token>> texts) {
    std::map<SequenceId, std::vector<float>> vectors;
    for (const std::vector<Token>& text : texts) engine.start({.prompt = text, .embeds = true});
    while (!engine.idle()) {
      for (const Sampled& sampled : engine.step()) vectors[sampled.sequence] = sampled.embedding;
    }
    std::vector<float> joined;
    for (const auto& [id, vector] : vectors) joined.insert(joined.end(), vector.begin(), vector.end());
    return joined;
  };

  std::mt19937 random(1);
  std::vector<std::vector<Token>> texts;
  for (const int length : {40, 300, 1, 170, 170, 9}) texts.push_back(random_tokens(random, length, spec.vocabulary));
  std::vector<float> apart;
  for (const std::vector<Token>& text : texts) std::ranges::copy(embed_all({&text, 1}), std::back_inserter(apart));
  EXPECT_TRUE(same_bits(embed_all(texts), apart));

  const std::vector<float> before = embed_all({&texts[1], 1});
  texts[1].back() = (texts[1].back() + 1) % spec.vocabulary;
  EXPECT_FALSE(same_bits(embed_all({&texts[1], 1}), before));
  EXPECT_THROW(engine.start({texts[0]}), Error);
}

}  // namespace
}  // namespace caravan::testing
