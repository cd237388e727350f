#include "base/error.h"
#include "model/batch.h"
#include "vulkan/gpus.h"

namespace caravan::testing {
namespace {

constexpr CacheShape kSmall{KvType::f16, 2, 32, {2, 32, 4}};

struct Widths {
  explicit Widths(const CacheShape& shape)
      : heads(size_t{1} * shape.kv_heads * shape.delta.group),
        values(heads * shape.delta.value_size),
        inputs(size_t{2} * shape.kv_heads * shape.head_size + values) {}

  size_t heads, values, inputs;
};

// What each token of a sequence brings: its inputs, gates, strengths and decays.
using Text = std::vector<std::array<std::vector<float>, 4>>;

struct Part {
  const Text& text;
  int first;
  int rows;
  PageTable pages;
};

// With the same weights on any device.
class Layer {
 public:
  Layer(Device owner, const CacheShape& shape, int pages)
      : device(std::move(owner)), cache(device.backend->make_cache(shape, pages)), widths_(shape) {
    std::mt19937 random(5);
    std::vector<float> rates = random_floats(random, widths_.heads);
    for (float& rate : rates) rate = -0.3F * std::exp(rate);
    weights_ = {.taps = &device.buffer(random_floats(random, shape.delta.taps * widths_.inputs, 0.5F)),
                .rates = &device.buffer(rates),
                .decay_bias = &device.buffer(random_floats(random, widths_.heads, 1, -1)),
                .norm = &device.buffer(random_floats(random, shape.delta.value_size, 0.2F, 1)),
                .epsilon = 1e-3F};
  }

  std::vector<float> run(const std::vector<Part>& parts) {
    std::vector<Run> runs;
    std::array<std::vector<float>, 4> rows;
    int count = 0;
    for (const Part& part : parts) {
      runs.push_back({count, part.rows, part.first, part.pages});
      count += part.rows;
      for (const auto& token : std::span(part.text).subspan(part.first, part.rows)) {
        for (int kind = 0; kind < 4; ++kind)
          rows[kind].insert(rows[kind].end(), token[kind].begin(), token[kind].end());
      }
    }
    DeltaRule rule = weights_;
    rule.inputs = &device.buffer(rows[0]);
    rule.gates = &device.buffer(rows[1]);
    rule.strengths = &device.buffer(rows[2]);
    rule.decays = &device.buffer(rows[3]);
    const size_t floats = count * widths_.values;
    Buffer& out = device.output(floats + 1);
    device.backend->recur(*cache, runs, rule, out);
    std::vector<float> result = device.read(out, floats + 1);
    EXPECT_TRUE(std::isnan(result.back())) << "written past the end";
    result.pop_back();
    return result;
  }

  std::vector<float> run_by(int batch, const Text& text, const PageTable& pages) {
    std::vector<float> all;
    const int length = static_cast<int>(text.size());
    for (int first = 0; first < length; first += batch) {
      std::ranges::copy(run({{text, first, std::min(batch, length - first), pages}}), std::back_inserter(all));
    }
    return all;
  }

  Device device;
  std::unique_ptr<Cache> cache;

 private:
  Widths widths_;
  DeltaRule weights_;
};

class Recurrence : public OnGpu {
 protected:
  using OnGpu::OnGpu;

  Text text_for(const CacheShape& shape, int tokens, float decay_deviation = 1) {
    const Widths widths(shape);
    Text text(tokens);
    for (auto& token : text) {
      token = {random_floats(random, widths.inputs), random_floats(random, widths.values),
               random_floats(random, widths.heads), random_floats(random, widths.heads, decay_deviation)};
    }
    return text;
  }

  void expect_any_batch(const CacheShape& shape, std::initializer_list<int> batches) {
    const Text text = text_for(shape, 51);
    Layer layer(gpu(), shape, 4);
    const std::vector<float> whole = layer.run_by(51, text, {3, 1, 0, 2});
    EXPECT_TRUE(near(whole, Layer(cpu(), shape, 4).run_by(51, text, {3, 1, 0, 2}), kFloats));
    for (const int batch : batches) {
      for (const PageTable& pages : {PageTable{2, 2, 2, 2}, {1, 1, 0, 3}}) {
        EXPECT_TRUE(same_bits(layer.run_by(batch, text, pages), whole)) << "by " << batch << ", from page " << pages[0];
      }
    }
  }
};

TEST_F(Recurrence, MatchesTheCpuAndGivesTheSameBitsInAnyBatch) { expect_any_batch(kSmall, {1, 7, 16, 35}); }

TEST_F(Recurrence, HeadsAndConvolutionsMayHaveAnySize) {
  for (const CacheShape& shape : {CacheShape{KvType::f16, 1, 128, {1, 128, 4}},
                                  {KvType::f16, 3, 21, {1, 19, 1}},
                                  {KvType::f16, 1, 8, {3, 5, 16}},
                                  {KvType::f16, 1, 160, {1, 8, 2}}}) {
    SCOPED_TRACE(shape.head_size);
    expect_any_batch(shape, {17});
  }
}

TEST_F(Recurrence, APageServesEveryPositionOfItsChunk) {
  const Text guessed = text_for(kSmall, 40);
  Layer layer(gpu(), kSmall, 5);
  layer.run_by(40, guessed, {0, 1, 2});
  for (const int kept : {1, 2, 15, 16, 17, 31, 32, 39}) {
    Text text = text_for(kSmall, kept + 18);
    std::copy_n(guessed.begin(), kept, text.begin());
    const std::vector<float> fresh = layer.run_by(kept + 18, text, PageTable(4, 4));
    shared->copy_page(*layer.cache, (kept - 1) / kChunkTokens, 3);
    PageTable pages(4, 3);
    std::fill_n(pages.begin(), (kept - 1) / kChunkTokens, kNoPage);
    EXPECT_TRUE(same_bits(layer.run({{text, kept, 18, pages}}), std::span(fresh).last(18 * Widths(kSmall).values)))
        << kept << " tokens kept";
  }
}

TEST_F(Recurrence, SequencesShareABatchAndLeaveNothingInAPage) {
  const Text texts[] = {text_for(kSmall, 40), text_for(kSmall, 40), text_for(kSmall, 40)};
  Text stale = text_for(kSmall, 32);
  for (auto& token : stale) token[0].assign(token[0].size(), NAN);
  EXPECT_TRUE(agree(kFloats, [&](Device& device) {
    Layer layer(Device(device.backend), kSmall, 4);
    for (const int page : {0, 1, 2, 3}) layer.run_by(32, stale, {page, page});
    layer.run({{texts[0], 0, 16, {2}}, {texts[1], 0, 0, {}}, {texts[2], 0, 5, {0}}});
    return layer.run({{texts[0], 16, 1, {2, 2}}, {texts[1], 0, 3, {1}}, {texts[2], 5, 30, {0, 0, 3}}});
  }));
}

TEST_F(Recurrence, AStateMayFadeAtOnceOrNotAtAll) {
  const Text text = text_for(kSmall, 40, 60);
  // The CPU sums a chunk's logarithms, which are then in the hundreds.
  EXPECT_TRUE(agree(1e-4F, [&](Device& device) {
    return Layer(Device(device.backend), kSmall, 1).run_by(40, text, {0, 0, 0});
  }));
}

TEST_F(Recurrence, ARankMayHaveNoHeadsAndABatchNoRows) {
  constexpr CacheShape kNone{KvType::f16, 0, 32, {2, 32, 4}};
  Layer empty(gpu(), kNone, 2);
  EXPECT_TRUE(empty.run_by(3, text_for(kNone, 3), {1}).empty());
  shared->copy_page(*empty.cache, 1, 0);
  EXPECT_TRUE(Layer(gpu(), kSmall, 1).run({}).empty());
}

using NarrowRecurrence = Narrow<Recurrence>;

TEST_F(NarrowRecurrence, StatesMayExceedABindingAndOutnumberTheGroups) {
  constexpr CacheShape kShape{KvType::f16, 9, 8, {1, 24, 4}};
  ASSERT_GT(vulkan::cache_bytes(kShape, 9), 2 * kNarrowBinding);
  const Text text = text_for(kShape, 30);
  EXPECT_TRUE(agree(kFloats, [&](Device& device) {
    Layer layer(Device(device.backend), kShape, 9);
    layer.run_by(15, Text(text.begin(), text.begin() + 15), {8});
    std::vector<Part> parts;
    for (int page = 0; page < 8; ++page) {
      device.backend->copy_page(*layer.cache, 8, page);
      parts.push_back({text, 15 - page, page == 0 ? 10 : 1, {page, page}});
    }
    return layer.run(parts);
  }));
}

TEST_F(NarrowRecurrence, OneHeadsPagesAndABatchsRowsMustFitABinding) {
  const vulkan::GpuLimits limits = narrowed(tested_gpu()).limits;
  const int most = static_cast<int>(kNarrowBinding / (vulkan::cache_bytes(kSmall, 1) / kSmall.kv_heads));
  EXPECT_TRUE(vulkan::allows(limits, kSmall, most));
  EXPECT_NO_THROW(shared->make_cache(kSmall, most));
  EXPECT_FALSE(vulkan::allows(limits, kSmall, most + 1));
  EXPECT_THROW(shared->make_cache(kSmall, most + 1), Error);
  for (const int rows : {256, 257}) {
    EXPECT_EQ(vulkan::allows(limits, {.rows = rows, .widest_rows = 256}), rows == 256);
    EXPECT_EQ(vulkan::allows(limits, {.rows = rows, .recurrent = kSmall}), rows == 256);
  }
}

}  // namespace
}  // namespace caravan::testing
