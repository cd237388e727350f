#pragma once

#include <numeric>

#include "cpu/device.h"
#include "support/plain_softmax.h"

namespace caravan::testing {

struct Case {
  CacheShape cache;
  AttentionShape shape;
  int tokens;
};

// Of one token.
struct Weighed {
  std::vector<float> weights;
  std::vector<float> summaries;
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

  std::vector<float> attend(Device device, int batch, float stale = 0) const {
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

  // For each token from `first` on. Every key is stored by then, so later ones lie in the pages unseen.
  std::vector<Weighed> weigh(Device device, int first, int batch) const {
    const auto cache = device.backend->make_cache(test.cache, static_cast<int>(pages.size()));
    const caravan::Run all[] = {{0, test.tokens, 0, pages}};
    device.backend->store(*cache, all, device.buffer(keys), device.buffer(values));
    const Buffer& all_queries = device.buffer(queries);
    const size_t heads = test.shape.heads;
    const size_t most = heads * batch * pages.size() * kPageTokens;
    Buffer& weights = device.output(most);
    Buffer& summaries = device.output(heads * batch * 2);
    std::vector<Weighed> result;
    for (; first < test.tokens; first += batch) {
      const int rows = std::min(batch, test.tokens - first);
      const int cut = rows / 3;
      const caravan::Run runs[] = {{first, cut, first, pages}, {first + cut, rows - cut, first + cut, pages}};
      device.backend->weigh(*cache, runs, test.shape, all_queries, weights, summaries);
      const std::vector<float> all_weights = device.read(weights, most);
      const float* weight = all_weights.data();
      const float* summary = device.backend->read(summaries, heads * rows * 2).data();
      for (int token = first; token < first + rows; ++token, summary += 2 * heads) {
        const size_t count = heads * test.shape.paged_positions(token);
        result.push_back({{weight, weight + count}, {summary, summary + 2 * heads}});
        weight += count;
      }
    }
    return result;
  }

  size_t kv_offset(int key, int head) const {
    const size_t kv_head = (head + test.shape.group_offset) / test.shape.group;
    return key * kv_width + kv_head * test.cache.head_size;
  }

  PlainSoftmax softmax(int token, int head) const {
    const size_t size = test.cache.head_size;
    const float* query = &queries[token * query_width + head * size];
    std::vector<double> scores;
    for (int key = test.shape.window == 0 ? 0 : std::max(0, token + 1 - test.shape.window); key <= token; ++key) {
      const double score = std::inner_product(query, query + size, &keys[kv_offset(key, head)], 0.0) * test.shape.scale;
      const double cap = test.shape.cap;
      scores.push_back(cap == 0 ? score : cap * std::tanh(score / cap));
    }
    return PlainSoftmax(scores);
  }

  std::vector<float> reference(int token, int head) const {
    const std::vector<double> weights = softmax(token, head).weights;
    std::vector<double> sums(test.cache.head_size);
    int key = token + 1 - static_cast<int>(weights.size());
    for (const double weight : weights) {
      const float* value = &values[kv_offset(key++, head)];
      for (double& sum : sums) sum += weight * *value++;
    }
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

inline void expect_plain_weights(const Inputs& inputs, int token, const Weighed& actual, float tolerance) {
  const size_t positions = actual.weights.size() / inputs.test.shape.heads;
  for (size_t head = 0; head < static_cast<size_t>(inputs.test.shape.heads); ++head) {
    SCOPED_TRACE(::testing::Message() << "token " << token << ", head " << head);
    const PlainSoftmax expected = inputs.softmax(token, static_cast<int>(head));
    const size_t unseen = (token + 1 - expected.weights.size()) % kPageTokens;
    const auto weights = std::span(actual.weights).subspan(head * positions, positions);
    const std::vector<float> seen(expected.weights.begin(), expected.weights.end());
    EXPECT_LT(largest_difference(weights.subspan(unseen, seen.size()), seen), tolerance);
    EXPECT_EQ(std::ranges::count(weights.first(unseen), 0), unseen);
    EXPECT_EQ(std::ranges::count(weights.subspan(unseen + seen.size()), 0), positions - unseen - seen.size());
    EXPECT_NEAR(actual.summaries[2 * head], expected.entropy, 3 * tolerance);
    EXPECT_NEAR(actual.summaries[2 * head + 1], expected.strength, 3 * tolerance);
  }
}

}  // namespace caravan::testing
