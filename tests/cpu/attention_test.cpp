#include "cpu/attention_inputs.h"

namespace caravan::testing {
namespace {

constexpr Case kCases[] = {
    {{KvType::f16, 2, 64}, {4, 2, 0, 0, 0.25F}, 300},  {{KvType::f16, 1, 10}, {7, 7, 0, 0, 0.5F}, 530},
    {{KvType::f16, 2, 96}, {3, 4, 3, 70, 0.2F}, 400},  {{KvType::f16, 1, 32}, {1, 1, 0, 3, 0.5F}, 270},
    {{KvType::q8_0, 2, 64}, {4, 2, 0, 0, 0.25F}, 300}, {{KvType::q8_0, 1, 80}, {2, 2, 0, 100, 0.2F}, 330},
    {{KvType::f16, 1, 128}, {4, 4, 0, 0, 0.1F}, 70},   {{KvType::f16, 1, 32}, {2, 2, 0, 90, 1, 3}, 300},
};

using Attention = EveryIsa;

TEST_P(Attention, MatchesAPlainSoftmax) {
  for (const Case& test : kCases) {
    const Inputs inputs(random, test);
    const std::vector<float> actual = inputs.attend({GetParam(), 2}, test.tokens);
    for (int token = test.tokens - 1; token >= 0; token -= 13) {
      const int head = token % test.shape.heads;
      const auto row =
          std::span(actual).subspan(token * inputs.query_width + head * test.cache.head_size, test.cache.head_size);
      ASSERT_LT(largest_difference(row, inputs.reference(token, head)), test.cache.type == KvType::f16 ? 1e-5 : 0.03)
          << "case " << &test - kCases << ", token " << token;
    }
  }
}

TEST_P(Attention, GivesTheSameBitsInAnyBatchOnAnyThreads) {
  for (const Case& test : kCases) {
    const Inputs inputs(random, test);
    const std::vector<float> whole = inputs.attend({GetParam(), 1}, test.tokens);
    for (const auto& [threads, batch] : {std::pair{1, 1}, {2, 1}, {3, 7}, {2, 100}}) {
      ASSERT_TRUE(same_bits(inputs.attend({GetParam(), threads}, batch), whole))
          << "case " << &test - kCases << ", batch " << batch;
    }
  }
}

TEST_P(Attention, IgnoresWhatAnEarlierSequenceLeftInAPage) {
  for (const KvType type : {KvType::f16, KvType::q8_0}) {
    const Inputs inputs(random, {{type, 1, 32}, {2, 2, 0, 0, 0.2F}, 9});
    const std::vector<float> fresh = inputs.attend({GetParam(), 1}, 9);
    for (const float stale : {NAN, INFINITY, -1e30F}) {
      EXPECT_TRUE(same_bits(inputs.attend({GetParam(), 1}, 9, stale), fresh)) << stale;
    }
  }
}

TEST_P(Attention, WeighsKeysAsAPlainSoftmaxDoes) {
  for (const Case& test : kCases) {
    SCOPED_TRACE(&test - kCases);
    const Inputs inputs(random, test);
    const std::vector<Weighed> actual = inputs.weigh({GetParam(), 2}, 0, 16);
    for (const int token : {0, 63, 64, test.tokens / 2, test.tokens - 1}) {
      expect_plain_weights(inputs, token, actual[token], test.cache.type == KvType::f16 ? 1e-5F : 0.02F);
    }
  }
}

TEST_P(Attention, WeighsWithTheSameBitsInAnyBatchOnAnyThreads) {
  for (const Case& test : kCases) {
    const Inputs inputs(random, test);
    constexpr int kLast = 50;
    const std::vector<Weighed> whole = inputs.weigh({GetParam(), 1}, test.tokens - kLast, kLast);
    for (const auto& [threads, batch] : {std::pair{2, 1}, {3, 16}}) {
      const std::vector<Weighed> parts = inputs.weigh({GetParam(), threads}, test.tokens - kLast, batch);
      for (int token = 0; token < kLast; ++token) {
        ASSERT_TRUE(same_bits(parts[token].weights, whole[token].weights) &&
                    same_bits(parts[token].summaries, whole[token].summaries))
            << "case " << &test - kCases << ", batch " << batch << ", token " << token;
      }
    }
  }
}

TEST_P(Attention, WeighsALongContextWithoutLosingDigits) {
  const Inputs inputs(random, {{KvType::f16, 1, 4}, {1, 1, 0, 0, 0.5F}, 131072});
  expect_plain_weights(inputs, 131071, inputs.weigh({GetParam(), 2}, 131071, 1).at(0), 1e-6F);
}

TEST_P(Attention, WeighsScoresThatAreFarApart) {
  const Inputs inputs(random, {{KvType::f16, 1, 32}, {2, 2, 0, 0, 20}, 100});
  expect_plain_weights(inputs, 99, inputs.weigh({GetParam(), 1}, 99, 1).at(0), 1e-4F);
}

INSTANTIATE_TEST_SUITE_P(Kernels, Attention, ::testing::ValuesIn(cpu::usable_isas()), EveryIsa::name);

}  // namespace
}  // namespace caravan::testing
