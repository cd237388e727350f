#include "runtime/plan.h"

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "model/rope.h"
#include "model/tensors.h"

namespace caravan {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr uint64_t kGiB = uint64_t{1} << 30;

ModelSpec llama(int layers, int width, int channels, bool tied) {
  ModelSpec spec{"llama", width, 128256, 131072, 1e-5F, tied, {}, {{width / 32, 500000}}};
  spec.layers.assign(layers, {32, 8, width / 32, channels});
  return spec;
}
ModelSpec small() { return llama(16, 2048, 8192, true); }
ModelSpec large() { return llama(32, 4096, 14336, false); }

Plan plan(const ModelSpec& spec, uint64_t memory, const LoadOptions& options = {}, WeightType type = WeightType::bf16) {
  TensorTable tensors;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    tensors[tensor.name] = {tensor.is_matrix() ? type : WeightType::f32, shape_of(spec, tensor)};
  }
  return make_plan(spec, tensors, {"test", 4, memory}, options);
}

TEST(Plan, AutoKeepsEightBitsForSmallModelsThatFit) {
  EXPECT_EQ(plan(small(), 16 * kGiB).quantize_to, WeightType::q8_0);
  EXPECT_EQ(plan(small(), 5 * kGiB / 4).quantize_to, WeightType::q4_0);
  const Plan big = plan(large(), 64 * kGiB);
  EXPECT_EQ(big.tensors.at("blk.0.ffn_up.weight").type, WeightType::q4_0);
  EXPECT_EQ(big.tensors.at("output.weight").type, WeightType::q8_0);
  EXPECT_EQ(big.tensors.at("output_norm.weight").type, WeightType::f32);
}

TEST(Plan, QuantizedFilesRunAsTheyAre) {
  EXPECT_EQ(plan(small(), 16 * kGiB, {.quantize = "Q4_0"}, WeightType::q6_k).quantize_to, std::nullopt);
}

TEST(Plan, TheContextIsTheLongestThatFits) {
  EXPECT_EQ(plan(small(), 16 * kGiB).capacity.context, 131072);
  const int context = plan(large(), 6 * kGiB).capacity.context;
  EXPECT_EQ(plan(large(), 6 * kGiB, {.context = context, .batch = 512}).capacity.context, context);
  EXPECT_THROW(plan(large(), 6 * kGiB, {.context = context + 1, .batch = 512}), Error);
}

TEST(Plan, NeverExceedsItsBudget) {
  std::mt19937 random(1);
  int made = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const uint64_t limit = (500 + random() % 3000) << 20;
    const LoadOptions options{.max_memory = limit, .sequences = 1 + trial % 5, .scoring = trial % 3 == 0};
    try {
      const Plan planned = plan(small(), 2 * kGiB, options);
      EXPECT_LE(planned.total_bytes(), std::min(limit, 2 * kGiB));
      EXPECT_GE(planned.capacity.pages[0], pages_for(planned.capacity.context) * options.sequences);
      ++made;
    } catch (const Error&) {
      EXPECT_LT(limit, 5 * kGiB / 4);
    }
  }
  EXPECT_GT(made, 100);
}

TEST(Plan, ARefusalGivesFiguresAndWaysOut) {
  EXPECT_THAT([] { plan(large(), 6 * kGiB, {.quantize = "none"}); },
              ThrowsMessage<Error>(AllOf(HasSubstr("weights 15.0 GiB"), HasSubstr("--quantize q4_0"))));
  EXPECT_THAT([] { plan(small(), 16 * kGiB, {.context = 100000, .max_memory = 2 * kGiB}); },
              ThrowsMessage<Error>(AllOf(HasSubstr("use --context "), HasSubstr("raise --max-memory"))));
  EXPECT_THAT([] { plan(small(), 16 * kGiB, {.context = 200000}); }, ThrowsMessage<Error>(HasSubstr("131072")));
}

TEST(Plan, ADeviceThatIsMissingIsAnError) {
  EXPECT_THAT([] { check_options({.device = "vulkan"}); }, ThrowsMessage<Error>(HasSubstr("vulkan")));
}

}  // namespace
}  // namespace caravan
