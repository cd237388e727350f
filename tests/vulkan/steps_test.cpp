#include "model/executor.h"
#include "support/signals.h"
#include "support/tiny_model.h"
#include "vulkan/gpus.h"

namespace caravan::testing {
namespace {

TEST(Gpu, HasTheSubgroupSizeThatWasAskedFor) {
  const vulkan::Gpu gpu = tested_gpu();
  EXPECT_EQ(gpu.unfit, "");
  const char* bits = std::getenv("LP_NATIVE_VECTOR_WIDTH");
  if (bits == nullptr) GTEST_SKIP() << "only lavapipe can be asked";
  EXPECT_EQ(gpu.kind, vulkan::GpuKind::software);
  EXPECT_EQ(gpu.subgroup_size, std::atoi(bits) / 32);
}

// The operations that treat each row by itself.
class Rows : public OnGpu {
 protected:
  using OnGpu::OnGpu;

  // With a few more values than were asked for, which no operation may touch.
  Buffer& values(Device& device, size_t floats, float deviation = 1) {
    return device.buffer(random_floats(random, floats + 3, deviation));
  }

  void expect_rotation(int rows, int count, int size, int turned) {
    for (const Pairing pairing : {Pairing::neighbours, Pairing::halves}) {
      for (const bool normed : {false, true}) {
        EXPECT_TRUE(agree(kFloats,
                          [&](Device& device) {
                            const size_t floats = size_t{1} * rows * count * size;
                            Buffer& heads = values(device, floats);
                            const Buffer* norm = normed ? &values(device, size) : nullptr;
                            device.backend->rotate({&heads, count, size, norm, 0.5F}, rows,
                                                   {&values(device, size_t{1} * rows * turned), turned, pairing});
                            return device.read(heads, floats + 3);
                          }))
            << rows << " rows of " << count << " by " << size << ", " << turned << " turned, norm " << normed;
      }
    }
  }

  void expect_addition(int rows, int width) {
    for (const int parts : {0, 1, 2, 3}) {
      EXPECT_TRUE(agree(kFloats,
                        [&](Device& device) {
                          const size_t floats = size_t{1} * rows * width;
                          Buffer& sum = values(device, floats);
                          device.backend->add(
                              sum,
                              {&values(device, floats), parts % 2 == 1 ? &values(device, width) : nullptr,
                               parts >= 2 ? &values(device, width) : nullptr, 0.5F, parts == 0 ? 1 : 0.3F},
                              rows, width);
                          return device.read(sum, floats + 3);
                        }))
          << rows << " rows of " << width << ", parts " << parts;
    }
  }

  void expect_norms(int rows, int width) {
    for (const int parts : {0, 1, 2}) {
      EXPECT_TRUE(agree(kFloats,
                        [&](Device& device) {
                          const size_t floats = size_t{1} * rows * width;
                          Buffer& buffer = device.buffer(random_floats(random, floats + 3, 1, 2));
                          const Norm norm{parts > 0 ? &values(device, width) : nullptr, 0.5F,
                                          parts > 1 ? &values(device, width) : nullptr, parts > 1};
                          device.backend->normalize(buffer, norm, rows, width);
                          return device.read(buffer, floats + 3);
                        }))
          << rows << " rows of " << width << ", parts " << parts;
    }
  }

  // Into a third buffer, into the gates from part of wider rows, and into the values with one gate for each row.
  void expect_gating(Activation activation, int rows, int width) {
    for (const int form : {0, 1, 2}) {
      if (form == 2 && activation != Activation::sigmoid) continue;
      EXPECT_TRUE(agree(
          kFloats,
          [&](Device& device) {
            const size_t floats = size_t{1} * rows * width;
            Buffer* const buffers[] = {&values(device, floats), &values(device, floats, 5),
                                       &values(device, 3 * floats, 5)};
            const Gating gating{
                activation,           buffers[1], form == 2 ? 1 : width, buffers[2], form == 1 ? 3 * width : width,
                form == 1 ? width : 0};
            device.backend->gate(gating, *buffers[form], rows, width);
            return device.read(*buffers[form], floats + 3);
          }))
          << "activation " << static_cast<int>(activation) << ", " << rows << " rows of " << width << ", form " << form;
    }
  }

  void expect_scaling(size_t floats) {
    for (const std::pair<float, float>& by : {std::pair{1.0F, 0.0F}, {0, 0}, {0.5F, 0}, {0.5F, 30}, {1, 0.1F}}) {
      EXPECT_TRUE(agree(1e-6F,
                        [&](Device& device) {
                          Buffer& buffer = values(device, floats, 80);
                          device.backend->scale(buffer, floats, by.first, by.second);
                          return device.read(buffer, floats + 3);
                        }))
          << floats << " floats by " << by.first << ", cap " << by.second;
    }
  }

  void expect_kept_rows(int width) {
    std::vector<int> all_but_one(19);
    std::iota(all_but_one.begin(), all_but_one.end(), 1);
    for (const std::vector<int>& rows : {{}, {0}, {19}, {0, 1, 2}, {0, 2, 3, 4, 9, 19}, all_but_one}) {
      EXPECT_TRUE(agree(0,
                        [&](Device& device) {
                          Buffer& buffer = values(device, size_t{20} * width);
                          device.backend->keep_rows(buffer, rows, width);
                          return device.read(buffer, rows.size() * width);
                        }))
          << rows.size() << " rows of " << width;
    }
  }
};

TEST_F(Rows, RotationMatchesTheCpu) {
  for (const int size : {2, 40, 64, 96, 256, 512}) expect_rotation(3, 5, size, size);
  expect_rotation(1, 1, 96, 72);
  expect_rotation(2, 3, 64, 0);
  expect_rotation(0, 3, 64, 64);
  expect_rotation(3, 0, 64, 64);
}

TEST_F(Rows, AdditionMatchesTheCpu) {
  for (const int width : {1, 6, 64, 130, 2051}) expect_addition(3, width);
  expect_addition(0, 64);
}

TEST_F(Rows, NormsMatchTheCpu) {
  for (const int width : {1, 64, 130, 2051}) expect_norms(3, width);
  expect_norms(0, 64);
}

TEST_F(Rows, GatingMatchesTheCpu) {
  for (const Activation activation : kActivations) expect_gating(activation, 3, 300);
  for (const auto& [rows, width] : {std::pair{0, 64}, {3, 0}, {3, 1}}) expect_gating(Activation::sigmoid, rows, width);
}

TEST_F(Rows, CopiesAndWritesMayBePartialOrEmpty) {
  Device device = gpu();
  Buffer& to = device.buffer(std::vector<float>{1, 2, 3});
  Buffer& none = device.output(0);
  device.backend->copy(device.buffer(std::vector<float>{4, 5, 6, 7}), to, 2);
  device.backend->copy(none, to, 0);
  device.backend->copy(to, none, 0);
  device.backend->write(to, {});
  EXPECT_TRUE(device.read(none, 0).empty());
  EXPECT_EQ(device.read(to, 3), (std::vector<float>{4, 5, 3}));
}

TEST_F(Rows, ScalingMatchesTheCpu) {
  for (const size_t floats : {0, 1, 255, 5003}) expect_scaling(floats);
}

TEST_F(Rows, KeptRowsMoveToTheFront) {
  for (const int width : {0, 1, 75, 1030}) expect_kept_rows(width);
}

TEST_F(Rows, WritesTakeTheirTurnAmongTheOperations) {
  Device device = gpu();
  Buffer& sum = device.buffer(std::vector<float>{0, 0, 7});
  Buffer& update = device.output(2);
  for (int step = 1; step <= 3000; ++step) {
    device.backend->write(update, std::vector<float>{1, static_cast<float>(step)});
    device.backend->add(sum, {&update}, 1, 2);
  }
  EXPECT_EQ(device.read(sum, 3), (std::vector<float>{3000, 3000 * 3001 / 2.0F, 7}));
}

TEST_F(Rows, ALargeBufferComesBackAsItWasWritten) {
  Device device = gpu();
  std::vector<float> numbers(10'000'003);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  Buffer& buffer = device.buffer(numbers);
  shared->sweep(buffer);
  EXPECT_EQ(std::memcmp(device.backend->read(buffer, numbers.size()).data(), numbers.data(), 4 * numbers.size()), 0);
}

using NarrowRows = Narrow<Rows>;

TEST_F(NarrowRows, RowsMayOutnumberTheGroups) {
  expect_rotation(60, 9, 40, 40);
  expect_addition(60, 130);
  expect_norms(60, 130);
  expect_gating(Activation::sigmoid, 9, 2000);
  expect_kept_rows(2500);
}

TEST_F(NarrowRows, LogitsMayExceedABinding) { expect_scaling(kNarrowBinding / 2 + 5); }

// The real forward pass.
class Steps : public OnGpu {
 protected:
  using OnGpu::OnGpu;

  Reading read_all(const Device& device, WeightType type, int batch, KvType kv = KvType::f16) const {
    const Capacity capacity{128, batch, batch, {2, 2}};
    Shard shard = shard_on(*device.backend, type, capacity, kv);
    LocalExecutor executor(shard);
    return read_signals(executor, capacity, tokens);
  }

  Shard shard_on(Backend& backend, WeightType type, const Capacity& capacity, KvType kv = KvType::f16) const {
    const Slice whole = Slice::whole(spec);
    return {backend, spec, whole, CutWeights(RandomSource(spec, type), spec, whole), kv, capacity};
  }

  void use_experts() {
    for (LayerSpec& layer : spec.layers) {
      layer.feed_forward_bias = false;
      layer.experts = {5, 2};
    }
  }

  void expect_the_cpus_reading() const {
    const Reading actual = read_all(gpu(), WeightType::f16, 70);
    const Reading expected = read_all(cpu(), WeightType::f16, 70);
    // A last-bit difference can move a cached key by a step of half precision.
    EXPECT_TRUE(near(actual.logits, expected.logits, 1e-3F));
    EXPECT_LT(signal_difference(actual.signals, expected.signals), 5e-3F);
  }

  // Of the matrices that one token goes through.
  uint64_t weight_bytes(const Shard& shard) const {
    uint64_t bytes = vulkan::matrix_bytes(shard.ends.matrix(Role::output).shape);
    for (const ShardLayer& layer : shard.layers) {
      for (const auto& [role, matrix] : layer.matrices) {
        const MatrixShape& shape = matrix->shape;
        bytes += vulkan::matrix_bytes({shape.type, shape.rows, shape.columns}) *
                 (shape.members > 1 ? layer.routing.used : 1);
      }
    }
    return bytes;
  }

  void expect_lean_decoding(int sequences) {
    const Workload workload{8,
                            192,
                            96,
                            32,
                            false,
                            spec.layers[0].experts.count,
                            spec.layers[0].experts.used,
                            6,
                            512,
                            size_t{8} * spec.vocabulary};
    const auto backend = vulkan::make_backend(tested_gpu(), {workload});
    Shard shard = shard_on(*backend, WeightType::q4_0, {512, 8, 8, {24, 24}});
    LocalExecutor executor(shard);
    backend->read(*shard.keys, 0);
    // Keys that were never stored cost the same.
    for (const int position : {0, 1, 64, 511}) {
      Batch batch{std::vector<Token>(sequences, 5)};
      for (int index = 0; index < sequences; ++index) {
        PageTable pages(8);
        std::iota(pages.begin(), pages.end(), 8 * index);
        batch.sequences.push_back({1, position, 1, {pages, pages}});
      }
      const vulkan::Counters before = backend->counters();
      executor.submit(batch);
      const size_t floats = executor.next().size();
      const vulkan::Counters after = backend->counters();
      SCOPED_TRACE(position);
      EXPECT_EQ(floats, sequences * spec.vocabulary);
      EXPECT_EQ(after.submissions - before.submissions, 1);
      EXPECT_EQ(after.allocations - before.allocations, 0);
      EXPECT_EQ(after.downloaded_bytes - before.downloaded_bytes, floats * sizeof(float));
      EXPECT_EQ(after.weight_bytes - before.weight_bytes, weight_bytes(shard));
    }
  }

  ModelSpec spec = tiny_spec({9, 0});
  std::vector<Token> tokens = random_tokens(random, 80, spec.vocabulary);
};

TEST_F(Steps, AModelMatchesTheCpu) { expect_the_cpus_reading(); }

TEST_F(Steps, AModelWithEveryOptionMatchesTheCpu) {
  use_experts();
  for (LayerSpec& layer : spec.layers) {
    layer.head_norms = layer.post_norms = true;
    layer.attention_cap = 5;
    layer.activation = Activation::gelu;
  }
  spec.tied_output = true;
  spec.embedding_scale = 8;
  spec.residual_scale = 0.5F;
  spec.logit_divisor = 2;
  spec.logit_cap = 3;
  expect_the_cpus_reading();
}

TEST_F(Steps, LogitsAndSignalsAreTheSameInAnyBatch) {
  for (const auto& [type, kv] : {std::pair{WeightType::f16, KvType::f16}, {WeightType::q4_0, KvType::q8_0}}) {
    const Reading whole = read_all(gpu(), type, 80, kv);
    for (const int batch : {1, 7, 33}) {
      const Reading parts = read_all(gpu(), type, batch, kv);
      EXPECT_TRUE(same_bits(parts.logits, whole.logits)) << type_info(type).name << " by " << batch;
      EXPECT_TRUE(same_signals(parts.signals, whole.signals)) << type_info(type).name << " by " << batch;
    }
  }
}

TEST_F(Steps, DecodingSubmitsOnceAllocatesNothingAndReadsEachWeightOnce) {
  expect_lean_decoding(1);
  expect_lean_decoding(3);
}

TEST_F(Steps, DecodingReadsOnlyTheChosenExperts) {
  use_experts();
  expect_lean_decoding(1);
}

// Models with recurrent layers, shared caches, sinks and the like.
class ModernSteps : public Steps {
 protected:
  static constexpr int kTokens = 36;

  // Each sequence keeps to one page of each group.
  Batch batch_of(int first, int rows) const {
    const std::vector<PageTable> tables(cache_windows(spec).size(), PageTable(3, 0));
    return {{tokens.begin() + first, tokens.begin() + first + rows}, {{rows, first, rows, tables}}};
  }
  Capacity capacity_of(int rows) const { return {64, rows, rows, std::vector<int>(cache_windows(spec).size(), 2)}; }

  std::vector<float> logits_of(const Device& device, const std::vector<int>& batches) const {
    Shard shard = shard_on(*device.backend, WeightType::f16, capacity_of(kTokens));
    LocalExecutor executor(shard);
    std::vector<float> logits;
    int first = 0;
    for (const int rows : batches) {
      executor.submit(batch_of(first, rows));
      std::ranges::copy(executor.next(), std::back_inserter(logits));
      first += rows;
    }
    return logits;
  }
};

TEST_F(ModernSteps, EachKindMatchesTheCpuAndGivesTheSameBitsInAnyBatch) {
  int index = 0;
  for (const ModelSpec& kind : modern_specs()) {
    SCOPED_TRACE(index++);
    spec = kind;
    const std::vector<float> whole = logits_of(gpu(), {kTokens});
    EXPECT_TRUE(near(whole, logits_of(cpu(), {kTokens}), 1e-3F));
    EXPECT_TRUE(same_bits(logits_of(gpu(), {15, 1, 1, 19}), whole));
  }
}

TEST_F(ModernSteps, AnEncoderMatchesTheCpuWhateverATextsCompany) {
  spec = tiny_encoder();
  const auto encode = [&](const Device& device, bool has_company) {
    Shard shard = shard_on(*device.backend, WeightType::f16, capacity_of(kTokens));
    LocalExecutor executor(shard);
    Batch batch = batch_of(0, has_company ? kTokens : 5);
    batch.sequences = {{5, 0, 5, {{0}}}};
    if (has_company) batch.sequences.push_back({kTokens - 5, 0, kTokens - 5, {{1}}});
    batch.reads_hidden = true;
    executor.submit(batch);
    const auto hidden = executor.next();
    return std::vector<float>(hidden.begin(), hidden.end());
  };
  const std::vector<float> together = encode(gpu(), true);
  EXPECT_TRUE(near(together, encode(cpu(), true), 1e-3F));
  EXPECT_TRUE(same_bits(encode(gpu(), false), std::span(together).first(size_t{5} * spec.width)));
}

TEST_F(ModernSteps, DecodingSubmitsOnceAndAllocatesNothing) {
  const CacheShape states{KvType::f16, 4, 16, {2, 32, 4}};
  const auto backend = vulkan::make_backend(tested_gpu(), {{1, 256, 96, 32, true, 5, 2, 6, 64, 101, 384, states}});
  for (const ModelSpec& kind : modern_specs()) {
    spec = kind;
    Shard shard = shard_on(*backend, WeightType::f16, capacity_of(1));
    LocalExecutor executor(shard);
    backend->read(*shard.keys, 0);
    const vulkan::Counters before = backend->counters();
    for (const int position : {0, 16}) {
      executor.submit(batch_of(position, 1));
      executor.next();
    }
    EXPECT_EQ(backend->counters().submissions - before.submissions, 2);
    EXPECT_EQ(backend->counters().allocations - before.allocations, 0);
  }
}

using NarrowSteps = Narrow<Steps>;

TEST_F(NarrowSteps, AModelWhoseOutputExceedsABindingMatchesTheCpu) {
  spec.vocabulary = 2501;
  tokens = random_tokens(random, 80, spec.vocabulary);
  expect_the_cpus_reading();
}

}  // namespace
}  // namespace caravan::testing
