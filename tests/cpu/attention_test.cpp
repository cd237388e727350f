#include <numeric>

#include "cpu/device.h"

namespace caravan::testing {
namespace {

struct Case {
  CacheShape cache;
  AttentionShape shape;
  int tokens;
};

constexpr Case kCases[] = {
    {{KvType::f16, 2, 64}, {4, 2, 0, 0, 0.25F}, 300},  {{KvType::f16, 1, 10}, {7, 7, 0, 0, 0.5F}, 530},
    {{KvType::f16, 2, 96}, {3, 4, 3, 70, 0.2F}, 400},  {{KvType::f16, 1, 32}, {1, 1, 0, 3, 0.5F}, 270},
    {{KvType::q8_0, 2, 64}, {4, 2, 0, 0, 0.25F}, 300}, {{KvType::q8_0, 1, 80}, {2, 2, 0, 100, 0.2F}, 330},
    {{KvType::f16, 1, 128}, {4, 4, 0, 0, 0.1F}, 70},   {{KvType::f16, 1, 32}, {2, 2, 0, 90, 1, 3}, 300},
};

struct Inputs {
  Inputs(std::mt19937& random, const Case& of)
      : test(of),
        query_width(static_cast<size_t>(of.shape.heads) * of.cache.head_size),
        kv_width(static_cast<size_t>(of.cache.kv_heads) * of.cache.head_size),
        queries(random_floats(random, of.tokens * query_width)),
        keys(random_floats(random, of.tokens * kv_width)),
        values(random_floats(random, of.tokens * kv_width)),
        pages(pages_for(of.tokens)) {
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, random);
    for (std::vector<float>* stored : {&keys, &values}) {
      for (float& value : *stored) value = f16_to_float(float_to_f16(value));
    }
  }

  std::vector<float> attend(const cpu::Isa& isa, int threads, int batch, float stale = 0) const {
    Device device(isa, threads);
    const auto cache = device.backend->make_cache(test.cache, static_cast<int>(pages.size()));
    const Buffer& earlier = device.buffer(std::vector<float>(kPageTokens * kv_width, stale));
    const caravan::Run first_page[] = {{0, kPageTokens, 0, pages}};
    device.backend->store(*cache, first_page, earlier, earlier);
    std::vector<float> result;
    for (int first = 0; first < test.tokens; first += batch) {
      const int rows = std::min(batch, test.tokens - first);
      const auto part = [&](const std::vector<float>& all, size_t width) -> Buffer& {
        return device.buffer(std::span(all).subspan(first * width, rows * width));
      };
      const caravan::Run runs[] = {{0, rows, first, pages}};
      device.backend->store(*cache, runs, part(keys, kv_width), part(values, kv_width));
      Buffer& out = device.output(rows * query_width);
      device.backend->attend(*cache, runs, test.shape, part(queries, query_width), out);
      std::ranges::copy(device.read(out, rows * query_width), std::back_inserter(result));
    }
    return result;
  }

  std::vector<float> reference(int token, int head) const {
    const size_t size = test.cache.head_size;
    const size_t kv = (head + test.shape.group_offset) / test.shape.group * size;
    const float* query = &queries[token * query_width + head * size];
    std::vector<double> sums(size);
    double total = 0;
    for (int key = test.shape.window == 0 ? 0 : std::max(0, token + 1 - test.shape.window); key <= token; ++key) {
      const double score = std::inner_product(query, query + size, &keys[key * kv_width + kv], 0.0) * test.shape.scale;
      const double cap = test.shape.cap;
      const double weight = std::exp(cap == 0 ? score : cap * std::tanh(score / cap));
      total += weight;
      for (size_t index = 0; index < size; ++index) sums[index] += weight * values[key * kv_width + kv + index];
    }
    for (double& sum : sums) sum /= total;
    return {sums.begin(), sums.end()};
  }

  Case test;
  size_t query_width;
  size_t kv_width;
  std::vector<float> queries;
  std::vector<float> keys;
  std::vector<float> values;
  std::vector<int32_t> pages;
};

using Attention = EveryIsa;

TEST_P(Attention, MatchesAPlainSoftmax) {
  for (const Case& test : kCases) {
    const Inputs inputs(random, test);
    const std::vector<float> actual = inputs.attend(GetParam(), 2, test.tokens);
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
    const std::vector<float> whole = inputs.attend(GetParam(), 1, test.tokens);
    for (const auto& [threads, batch] : {std::pair{1, 1}, {2, 1}, {3, 7}, {2, 100}}) {
      ASSERT_TRUE(same_bits(inputs.attend(GetParam(), threads, batch), whole))
          << "case " << &test - kCases << ", batch " << batch;
    }
  }
}

TEST_P(Attention, IgnoresWhatAnEarlierSequenceLeftInAPage) {
  for (const KvType type : {KvType::f16, KvType::q8_0}) {
    const Inputs inputs(random, {{type, 1, 32}, {2, 2, 0, 0, 0.2F}, 9});
    const std::vector<float> fresh = inputs.attend(GetParam(), 1, 9);
    for (const float stale : {NAN, INFINITY, -1e30F}) {
      EXPECT_TRUE(same_bits(inputs.attend(GetParam(), 1, 9, stale), fresh)) << stale;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Attention, ::testing::ValuesIn(cpu::usable_isas()), EveryIsa::name);

}  // namespace
}  // namespace caravan::testing
