#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "runtime/cache_guard.h"
#include "runtime/invented.h"
#include "runtime/local_device.h"
#include "runtime/plan_text.h"
#include "runtime/refusal.h"
#include "runtime/tenancy.h"

namespace caravan {
namespace {

using namespace invented;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

vulkan::Gpu discrete(uint64_t bytes) {
  return {.name = "Card", .memory_bytes = bytes, .free_bytes = bytes, .limits = {2 * kGiB, 2 * kGiB, 65535}};
}

vulkan::Gpu integrated(uint64_t bytes) {
  vulkan::Gpu gpu = discrete(bytes);
  gpu.shares_memory = true;
  return gpu;
}

Wishes with(const vulkan::Gpu& gpu, const LoadOptions& options = {}) {
  Wishes wishes(options);
  wishes.gpu = gpu;
  return wishes;
}

int layers_of(const Plan& plan) { return plan.gpu ? plan.gpu->layers : 0; }

class GpuPlan : public ::testing::Test {
 protected:
  Plan plan(uint64_t memory, const vulkan::Gpu& gpu, const LoadOptions& options = {}) const {
    return make_plan(model, machine(memory), with(gpu, options));
  }
  Plan on_cpu(uint64_t memory) const { return make_plan(model, machine(memory), Wishes({})); }
  std::string reason(const Plan& planned, const LoadOptions& options = {}) const {
    return device_reason({}, model.spec, planned, options);
  }

  ModelFacts model = large(WeightType::q4_k);
};

TEST_F(GpuPlan, AModelThatFitsGoesWholeWithAModestCache) {
  const Plan whole = plan(kGiB, discrete(24 * kGiB));
  EXPECT_TRUE(whole.fits());
  EXPECT_EQ(layers_of(whole), 32);
  EXPECT_EQ(whole.bytes.weights + whole.bytes.cache, 0);
  EXPECT_EQ(whole.capacity.context, 16384);
  EXPECT_THAT(context_text(model.spec, whole, {}), HasSubstr("--context allows up to 131072"));
  EXPECT_FALSE(guard_cache(model.spec, whole, [] { return 0; }));
  EXPECT_EQ(layers_of(plan(kGiB, discrete(24 * kGiB), {.context = 131072})), 32);
}

TEST_F(GpuPlan, TheContextShrinksToAComfortableOneBeforeALayerGoes) {
  int squeezed = 0;
  int most = 32;
  for (uint64_t bytes = 8 * kGiB; bytes > kGiB; bytes -= 100 * kMiB) {
    const Plan planned = plan(16 * kGiB, discrete(bytes));
    EXPECT_GE(planned.capacity.context, kComfortableContext);
    EXPECT_LE(layers_of(planned), most);
    most = layers_of(planned);
    const LoadOptions comfortable{.context = kComfortableContext};
    EXPECT_EQ(most, layers_of(plan(16 * kGiB, discrete(bytes), comfortable)));
    squeezed += most == 32 && planned.capacity.context < 16384 ? 1 : 0;
  }
  EXPECT_GT(squeezed, 5);
  EXPECT_LT(most, 8);
}

TEST_F(GpuPlan, TokensThatAreKnownToComeCountForMoreThanLayers) {
  const Plan planned = plan(16 * kGiB, discrete(6 * kGiB), {.expected_tokens = 40000});
  EXPECT_EQ(planned.capacity.context, 40000);
  EXPECT_THAT(layers_of(planned), AllOf(testing::Gt(0), testing::Lt(32)));
}

TEST_F(GpuPlan, ADiscreteGpuAddsRoomAndASharedOneDoesNot) {
  EXPECT_FALSE(on_cpu(3 * kGiB).fits());
  const Plan both = plan(3 * kGiB, discrete(4 * kGiB));
  EXPECT_TRUE(both.fits());
  EXPECT_THAT(reason(both), HasSubstr("no more fit"));
  EXPECT_FALSE(plan(3 * kGiB, integrated(4 * kGiB)).fits());
  EXPECT_EQ(layers_of(plan(6 * kGiB, integrated(16 * kGiB))), 32);
  EXPECT_THAT([&] { plan_or_refuse(model, machine(kGiB), with(discrete(2 * kGiB))); },
              ThrowsMessage<Error>(AllOf(HasSubstr("beside the "), HasSubstr("layers on vulkan:0 (Card)"))));
}

TEST_F(GpuPlan, TiedWeightsAreResidentOnce) {
  model = small(WeightType::q4_0);
  const LoadOptions half{.gpu_layers = 8};
  const Plan split = plan(16 * kGiB, integrated(16 * kGiB), half);
  EXPECT_EQ(reason(split, half), "--gpu-layers allows no more");
  EXPECT_NEAR(split.resident_weight_bytes(), on_cpu(16 * kGiB).bytes.weights, 8 * kMiB);
}

TEST_F(GpuPlan, NoLayerFittingIsTheCpuWithAReasonOrAnErrorWithFigures) {
  const Plan planned = plan(16 * kGiB, discrete(128 * kMiB));
  EXPECT_FALSE(planned.gpu);
  EXPECT_EQ(planned.bytes.total(), on_cpu(16 * kGiB).bytes.total());
  const auto has_figures = AllOf(HasSubstr("not one layer fits"), HasSubstr("can spare 96"), HasSubstr("it needs 1"));
  EXPECT_THAT(reason(planned), has_figures);
  EXPECT_THAT([&] { plan_or_refuse(model, machine(16 * kGiB), with(discrete(128 * kMiB), {.device = "vulkan"})); },
              ThrowsMessage<Error>(AllOf(has_figures, HasSubstr("use --device cpu"))));
}

TEST_F(GpuPlan, KeepsToTheLimitsOfTheDevice) {
  vulkan::Gpu narrow = discrete(24 * kGiB);
  narrow.limits.binding_bytes = 6 * kMiB;
  const Plan planned = plan(16 * kGiB, narrow);
  ASSERT_TRUE(planned.gpu);
  EXPECT_TRUE(planned.gpu->bytes.is_allowed);
  EXPECT_LT(planned.capacity.batch_rows, 512);
  EXPECT_THAT(reason(plan(16 * kGiB, narrow, {.context = 4096, .batch = 4096})), HasSubstr("binds at most 6"));
}

TEST_F(GpuPlan, WeightsFromDiskStayOnTheCpu) {
  const Plan planned = plan(kGiB, discrete(2 * kGiB), {.from_disk = true});
  ASSERT_TRUE(planned.fits() && planned.gpu && !planned.on_disk.empty());
  for (const TensorSpec& tensor : tensor_specs(model.spec)) {
    EXPECT_FALSE(holds(gpu_slice(model.spec, planned), model.spec, tensor) && planned.on_disk.contains(tensor.name));
  }
  EXPECT_THAT(reason(plan(2 * kGiB, integrated(8 * kGiB), {.from_disk = true})), HasSubstr("the disk sets the speed"));
}

TEST_F(GpuPlan, HoldsForAnyMachine) {
  std::mt19937 random(1);
  const ModelFacts models[] = {small(), small(WeightType::q4_0), large(WeightType::q4_k)};
  int splits = 0;
  for (int trial = 0; trial < 150; ++trial) {
    SCOPED_TRACE(trial);
    model = models[random() % 3];
    const uint64_t memory = (300 + random() % 7000) * kMiB;
    const vulkan::Gpu gpu = (random() % 2 == 0 ? discrete : integrated)((32 + random() % 80 * (random() % 80)) * kMiB);
    const LoadOptions options{.gpu_layers = 1 + random() % 60, .from_disk = trial % 4 == 0, .sequences = 1 + trial % 3};
    const Plan planned = plan(memory, gpu, options);
    // A GPU never makes things worse.
    EXPECT_TRUE(planned.fits() || !make_plan(model, machine(memory), Wishes(options)).fits());
    EXPECT_NE(planned.gpu.has_value(), planned.declined_gpu.has_value());
    if (!planned.fits() || !planned.gpu) continue;

    const uint64_t held = planned.gpu->bytes.on_device();
    EXPECT_LE(planned.gpu->layers, options.gpu_layers);
    EXPECT_LE(held, gpu.free_bytes - gpu.free_bytes / 16);
    EXPECT_EQ(planned.bytes.gpu, planned.gpu->bytes.host + (gpu.shares_memory ? held : 0));
    if (!cpu_slice(model.spec, planned) || planned.gpu->layers == options.gpu_layers) continue;
    ++splits;
    Plan more = planned;
    ++more.gpu->layers;
    size_caches_and_gpu(model.spec, more);
    EXPECT_FALSE(more.fits());
  }
  EXPECT_GT(splits, 20);
}

TEST_F(GpuPlan, AServedModelClaimsItsMemoryAndTakesHalfOfWhatIsLeft) {
  model = small(WeightType::q4_0);
  const Wishes wishes = with(discrete(8 * kGiB), {.context = 2048, .concurrent = 16});
  const Plan alone = make_plan(model, machine(16 * kGiB), wishes);
  const auto pages_with = [&](uint64_t left) {
    const auto claim = [&](Claim wanted) {
      EXPECT_EQ(wanted.gpu, alone.gpu->bytes.on_device());
      return Claim{8 * kGiB, left};
    };
    Plan settled = alone;
    settle_in(model, machine(16 * kGiB), wishes, {16 * kGiB, 8 * kGiB, {}, claim}, settled);
    EXPECT_LE(settled.gpu->bytes.on_device(), alone.gpu->bytes.on_device() + left / 2);
    return settled.capacity.pages[0];
  };
  EXPECT_EQ(pages_with(0), pages_for(2048));
  EXPECT_EQ(pages_with(129 * kMiB), pages_for(4096));
  EXPECT_EQ(pages_with(6 * kGiB), pages_for(32768));
}

}  // namespace
}  // namespace caravan
