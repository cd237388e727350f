#include "base/error.h"
#include "cpu/attention_inputs.h"
#include "model/batch.h"
#include "vulkan/gpus.h"

namespace caravan::testing {
namespace {

constexpr Case kCases[] = {
    {{KvType::f16, 2, 64}, {4, 2, 0, 0, 0.25F}, 140},   {{KvType::f16, 1, 10}, {7, 7, 0, 0, 0.5F}, 70},
    {{KvType::f16, 2, 96}, {3, 4, 3, 70, 0.2F}, 200},   {{KvType::f16, 1, 40}, {1, 1, 0, 3, 0.5F}, 270},
    {{KvType::f16, 1, 256}, {2, 2, 0, 0, 0.1F}, 70},    {{KvType::f16, 1, 32}, {2, 2, 0, 90, 1, 3}, 200},
    {{KvType::f16, 2, 32}, {19, 16, 5, 0, 0.3F}, 40},   {{KvType::q8_0, 2, 64}, {4, 2, 0, 0, 0.25F}, 140},
    {{KvType::q8_0, 1, 80}, {2, 2, 0, 100, 0.2F}, 200}, {{KvType::q8_0, 1, 128}, {1, 1, 0, 0, 0.1F, 2}, 70},
};

// Several sequences in one cache, with their pages shuffled together.
class Sequences {
 public:
  Sequences(Device& device, const Case& test, const std::vector<int>& lengths) : device_(device), test_(test) {
    std::mt19937 random(3);
    int pages = 0;
    for (const int length : lengths) pages += pages_for(length);
    std::vector<int32_t> free(pages);
    std::iota(free.begin(), free.end(), 0);
    std::ranges::shuffle(free, random);
    cache = device.backend->make_cache(test.cache, pages);
    for (const int length : lengths) {
      Inputs& inputs = sequences.emplace_back(random, Case{test.cache, test.shape, length});
      inputs.pages.assign(free.end() - pages_for(length), free.end());
      free.resize(free.size() - inputs.pages.size());
    }
    // Each call stores some rows of every sequence, and none of those that have ended.
    for (int first = 0; first < std::ranges::max(lengths); first += 50) {
      std::vector<Run> runs;
      std::vector<float> keys;
      std::vector<float> values;
      for (const Inputs& inputs : sequences) {
        const int rows = std::clamp(inputs.test.tokens - first, 0, 50);
        runs.push_back({static_cast<int>(keys.size() / inputs.kv_width), rows, first, inputs.pages});
        append(keys, inputs.keys, runs.back(), inputs.kv_width);
        append(values, inputs.values, runs.back(), inputs.kv_width);
      }
      device.backend->store(*cache, runs, device.buffer(keys), device.buffer(values));
    }
  }

  // For the last few rows of each sequence. Pages that have left the window are gone.
  std::vector<float> attend(const std::vector<int>& rows) {
    std::vector<PageTable> tables(sequences.size());
    std::vector<Run> runs;
    std::vector<float> queries;
    for (size_t index = 0; index < sequences.size(); ++index) {
      const Inputs& inputs = sequences[index];
      const int first = inputs.test.tokens - rows[index];
      tables[index] = inputs.pages;
      std::fill_n(tables[index].begin(), test_.shape.first_seen(first) / kPageTokens, kNoPage);
      runs.push_back({static_cast<int>(queries.size() / inputs.query_width), rows[index], first, tables[index]});
      append(queries, inputs.queries, runs.back(), inputs.query_width);
    }
    Buffer& out = device_.output(queries.size());
    device_.backend->attend(*cache, runs, test_.shape, device_.buffer(queries), out);
    return device_.read(out, queries.size());
  }

  std::unique_ptr<Cache> cache;
  std::vector<Inputs> sequences;

 private:
  static void append(std::vector<float>& to, const std::vector<float>& all, const Run& run, size_t width) {
    if (run.rows > 0) std::copy_n(&all[run.first_position * width], run.rows * width, std::back_inserter(to));
  }

  Device& device_;
  Case test_;
};

class Attention : public OnGpu {
 protected:
  using OnGpu::OnGpu;

  // Queries may be rounded for a quantized cache on one device and not on the other.
  static float tolerance(const Case& test) { return test.cache.type == KvType::f16 ? kFloats : 0.01F; }

  void expect_sequences(const Case& test, const std::vector<int>& lengths, const std::vector<int>& rows) {
    EXPECT_TRUE(agree(tolerance(test), [&](Device& device) { return Sequences(device, test, lengths).attend(rows); }));
  }

  void expect_weights(const Case& test) {
    const Inputs inputs(random, test);
    const std::vector<Weighed> whole = inputs.weigh(gpu(), test.tokens - 12, 12);
    const std::vector<Weighed> singly = inputs.weigh(gpu(), test.tokens - 2, 1);
    for (int row = 0; row < 12; ++row) {
      expect_plain_weights(inputs, test.tokens - 12 + row, whole[row], test.cache.type == KvType::f16 ? 1e-5F : 0.02F);
    }
    EXPECT_TRUE(same_bits(singly.back().weights, whole.back().weights));
    EXPECT_TRUE(same_bits(singly.back().summaries, whole.back().summaries));
  }

  // Of one head size, so that few pipelines serve them all.
  void expect_random_batches() {
    for (int round = 0; round < 12; ++round) {
      SCOPED_TRACE(round);
      const int group = draw(1, 9);
      // With more KV heads, the keys that are stored at once would not fit a narrow binding.
      const AttentionShape shape{draw(1, std::min(10, 5 * group)), group, draw(0, group - 1), draw(0, 1) * draw(1, 200),
                                 0.2F};
      std::vector<int> lengths(draw(1, 3));
      std::vector<int> rows;
      for (int& length : lengths) {
        length = draw(1, 250);
        rows.push_back(std::min(length, draw(0, round % 2 == 0 ? 2 : 20)));
      }
      const int kv_heads = (shape.heads + shape.group_offset - 1) / group + 1;
      expect_sequences({{round % 3 == 0 ? KvType::q8_0 : KvType::f16, kv_heads, 64}, shape}, lengths, rows);
    }
  }

  // Every other page of the second sequence becomes a copy of the first's.
  void expect_copied_pages(const Case& test, int length) {
    EXPECT_TRUE(agree(tolerance(test), [&](Device& device) {
      Sequences both(device, test, {length, length});
      for (int page = 0; page < pages_for(length); page += 2) {
        device.backend->copy_page(*both.cache, both.sequences[0].pages[page], both.sequences[1].pages[page]);
      }
      return both.attend({1, 1});
    }));
  }
};

TEST_F(Attention, MatchesTheCpuAndGivesTheSameBitsInAnyBatch) {
  for (const Case& test : kCases) {
    SCOPED_TRACE(&test - kCases);
    const Inputs inputs(random, test);
    const std::vector<float> whole = inputs.attend(gpu(), test.tokens);
    EXPECT_TRUE(near(whole, inputs.attend(cpu(), test.tokens), tolerance(test)));
    EXPECT_TRUE(same_bits(inputs.attend(gpu(), 23), whole));
  }
}

TEST_F(Attention, DecodingGivesTheSameBitsAsAPromptDoes) {
  const Inputs inputs(random, {{KvType::f16, 1, 32}, {2, 2, 0, 0, 0.3F}, 135});
  EXPECT_TRUE(same_bits(inputs.attend(gpu(), 1), inputs.attend(gpu(), 135)));
  for (const Case& test : kCases) {
    Device device = gpu();
    Sequences one(device, test, {530});
    const std::vector<float> together = one.attend({20});
    for (const int rows : {1, 2, 8, 9}) {
      EXPECT_TRUE(same_bits(one.attend({rows}), std::span(together).last(together.size() / 20 * rows)))
          << "case " << &test - kCases << ", " << rows << " rows";
    }
  }
}

TEST_F(Attention, SequencesShareABatch) {
  for (const Case& test : kCases) {
    SCOPED_TRACE(&test - kCases);
    expect_sequences(test, {1, 128, 129, 64, 400}, {1, 1, 1, 0, 1});
    expect_sequences(test, {21, 260, 5, 130}, {21, 1, 0, 7});
  }
}

TEST_F(Attention, ASequenceGetsTheSameBitsWhateverItsCompany) {
  Device device = gpu();
  Sequences three(device, kCases[0], {700, 30, 140});
  const std::vector<float> alone = three.attend({0, 0, 1});
  for (const std::vector<int>& rows : {std::vector{1, 1, 1}, {1, 30, 1}, {70, 0, 2}}) {
    const std::vector<float> together = three.attend(rows);
    EXPECT_TRUE(same_bits(alone, std::span(together).last(alone.size())));
  }
}

TEST_F(Attention, RandomBatchesMatchTheCpu) { expect_random_batches(); }

TEST_F(Attention, BothCacheTypesAreStoredCopiedAttendedAndWeighed) {
  for (const KvType type : {KvType::f16, KvType::q8_0}) {
    const Case test{{type, 1, 64}, {3, 3, 0, 0, 0.2F}, 140};
    expect_copied_pages(test, 140);
    expect_weights(test);
  }
}

TEST_F(Attention, SinksTakeAShareOfEachHead) {
  // The last two are far above every score, and far below.
  const std::vector<float> sinks = {0.5F, 4, -1, 200, -200};
  const auto attend = [&](Device device, int rows) {
    const Case test{{KvType::f16, 3, 64}, {5, 2, 1, 150, 0.2F, 0, false, &device.buffer(sinks)}};
    return Sequences(device, test, {3, 270}).attend({3, rows});
  };
  const std::vector<float> together = attend(gpu(), 20);
  EXPECT_TRUE(near(together, attend(cpu(), 20), kFloats));
  EXPECT_TRUE(same_bits(std::span<const float>(attend(gpu(), 1)).last(320), std::span(together).last(320)));
}

TEST_F(Attention, TokensMaySeeToTheEndOfTheirRun) {
  const Case test{{KvType::f16, 1, 64}, {1, 1, 0, 0, 0.2F, 0, true}};
  expect_sequences(test, {140, 1, 30}, {140, 1, 30});
  Device device = gpu();
  Sequences two(device, test, {140, 5});
  const std::vector<float> together = two.attend({140, 5});
  EXPECT_TRUE(same_bits(two.attend({0, 5}), std::span(together).last(320)));
}

// Gemma 4's, at which a tile holds fewer queries.
TEST_F(Attention, HeadsMayHave512Values) {
  expect_sequences({{KvType::f16, 1, 512}, {8, 8, 0, 0, 0.05F}}, {135, 3}, {2, 1});
}

TEST_F(Attention, ReachesAcrossALongContext) {
  for (const int rows : {1, 10}) expect_sequences({{KvType::f16, 1, 32}, {1, 1, 0, 0, 0.5F}}, {9000}, {rows});
}

TEST_F(Attention, ScoresMayBeFarApart) {
  const Case test{{KvType::f16, 1, 32}, {2, 2, 0, 0, 20}, 300};
  for (const int rows : {1, 10}) {
    EXPECT_TRUE(agree(2e-4F, [&](Device& device) { return Sequences(device, test, {300}).attend({rows}); }));
  }
  // Far past the cap, where a tanh made of exponentials overflows.
  expect_sequences({test.cache, {2, 2, 0, 0, 200, 2}}, {300}, {10});
  const Inputs inputs(random, test);
  expect_plain_weights(inputs, 299, inputs.weigh(gpu(), 299, 1).at(0), 1e-4F);
}

TEST_F(Attention, IgnoresWhatAnEarlierSequenceLeftInAPage) {
  for (const KvType type : {KvType::f16, KvType::q8_0}) {
    const Inputs inputs(random, {{type, 1, 40}, {2, 2, 0, 0, 0.2F}, 11});
    const std::vector<float> fresh = inputs.attend(gpu(), 10);
    for (const float stale : {NAN, INFINITY, -1e30F}) EXPECT_TRUE(same_bits(inputs.attend(gpu(), 10, stale), fresh));
  }
}

TEST_F(Attention, CopiesPages) {
  for (const KvType type : {KvType::f16, KvType::q8_0}) expect_copied_pages({{type, 3, 40}, {3, 1, 0, 0, 0.2F}}, 150);
}

TEST_F(Attention, WeighsKeysAsAPlainSoftmaxDoes) {
  for (const Case& test : kCases) {
    SCOPED_TRACE(&test - kCases);
    expect_weights(test);
  }
}

TEST_F(Attention, ARankMayHaveNoHeads) {
  Device device = gpu();
  const auto cache = device.backend->make_cache({KvType::f16, 0, 64}, 2);
  const int32_t pages[] = {1};
  const caravan::Run runs[] = {{0, 3, 0, pages}};
  Buffer& none = device.output(0);
  Buffer& out = fenced_output(device, 0);
  device.backend->store(*cache, runs, none, none);
  device.backend->copy_page(*cache, 1, 0);
  device.backend->attend(*cache, runs, {0, 4}, none, out);
  device.backend->weigh(*cache, runs, {0, 4}, none, out, out);
  read_fenced(device, out, 0);
}

using NarrowAttention = Narrow<Attention>;

TEST_F(NarrowAttention, ACacheMayExceedABinding) {
  for (const KvType type : {KvType::f16, KvType::q8_0}) {
    const Case test{{type, 3, 64}, {5, 2, 1, 0, 0.25F}};
    ASSERT_GT(vulkan::cache_bytes(test.cache, 12), kNarrowBinding);
    ASSERT_TRUE(vulkan::allows(narrowed(tested_gpu()).limits, test.cache, 12));
    expect_sequences(test, {600, 70}, {1, 1});
    expect_sequences(test, {600, 70}, {12, 70});
    expect_copied_pages(test, 380);
  }
  expect_weights({{KvType::f16, 2, 96}, {2, 1, 0, 0, 0.25F}, 340});
}

TEST_F(NarrowAttention, OneHeadsPagesMustFitABinding) {
  const CacheShape shape{KvType::f16, 1, 64};
  for (const int pages : {16, 17}) EXPECT_EQ(vulkan::allows(narrowed(tested_gpu()).limits, shape, pages), pages == 16);
  EXPECT_THROW(shared->make_cache(shape, 17), Error);
  expect_sequences({shape, {2, 2, 0, 0, 0.25F}}, {16 * kPageTokens}, {3});
}

TEST_F(NarrowAttention, RandomBatchesMatchTheCpu) { expect_random_batches(); }

TEST_F(NarrowAttention, HeadsAndSequencesMayOutnumberTheGroups) {
  expect_sequences({{KvType::f16, 9, 8}, {18, 2, 0, 0, 0.3F}}, std::vector<int>(10, 9), std::vector<int>(10, 1));
  expect_weights({{KvType::f16, 9, 8}, {18, 2, 0, 0, 0.3F}, 20});
}

}  // namespace
}  // namespace caravan::testing
