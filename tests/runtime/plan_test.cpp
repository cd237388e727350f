#include "runtime/plan.h"

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "model/rope.h"
#include "model/tensors.h"
#include "runtime/cache_guard.h"
#include "runtime/invented.h"
#include "runtime/plan_text.h"
#include "runtime/refusal.h"
#include "runtime/tenancy.h"

namespace caravan {
namespace {

using namespace invented;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::ThrowsMessage;

ModelFacts keeping(ModelFacts model, std::set<Mix> kept) {
  model.kept = std::move(kept);
  return model;
}

Plan plan(const ModelFacts& model, uint64_t memory, const LoadOptions& options = {}) {
  return make_plan(model, machine(memory), Wishes(options));
}

std::vector<std::string> ways(const ModelFacts& model, uint64_t memory, const LoadOptions& options = {}) {
  return ways_out(model, machine(memory), Wishes(options));
}

TEST(Tenancy, OtherModelsChangeOnlyTheSharedPagesAndTheBudgetHolds) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const ModelFacts model = round % 2 == 0 ? small(WeightType::q4_0) : large(WeightType::q4_0);
    const uint64_t budget = 5 * kGiB + random() % 16000 * kMiB;
    const LoadOptions options{.context = round % 4 < 2 ? std::optional(2048) : std::nullopt, .concurrent = 16};
    const Plan alone = plan(model, budget, options);
    const auto settled = [&](double share_left) {
      Plan result = alone;
      uint64_t most = 0;
      const auto claim = [&](Claim wanted) {
        const uint64_t bytes = wanted.memory;
        most = bytes + static_cast<uint64_t>(share_left * static_cast<double>(budget - bytes));
        return Claim{most - bytes};
      };
      settle_in(model, machine(budget), Wishes(options), {budget, 0, {}, claim}, result);
      EXPECT_LE(result.bytes.total(), most);
      return result;
    };
    const Plan crowded = settled(0);
    const Plan roomy = settled(1);
    EXPECT_EQ(crowded.capacity.context, roomy.capacity.context);
    EXPECT_GE(crowded.capacity.context, std::min(alone.capacity.context, 16384));
    EXPECT_EQ(crowded.capacity.readout_rows, 16);
    EXPECT_EQ(crowded.capacity.pages[0], pages_for(crowded.capacity.context));
    if (options.context && round % 2 == 0) {
      EXPECT_EQ(roomy.capacity.pages[0], 16 * pages_for(2048));
    }
  }
}

TEST(Plan, AutoStepsDownThroughEveryMix) {
  std::vector<Mix> seen;
  for (uint64_t memory = 1600 * kMiB; memory > 800 * kMiB; memory -= 16 * kMiB) {
    const Mix mix = plan(small(), memory).mix.value();
    if (seen.empty() || seen.back() != mix) seen.push_back(mix);
  }
  EXPECT_THAT(seen, testing::ElementsAreArray(kLoadMixes));
  EXPECT_EQ(plan(large(), 64 * kGiB).mix, Mix::q4_k_m);
}

TEST(Plan, OnlyAutoMakesACopy) {
  EXPECT_EQ(plan(small(), 16 * kGiB).origin, Origin::new_copy);
  EXPECT_EQ(plan(small(), 16 * kGiB, {.quantize = "q8_0"}).origin, Origin::converted);
  EXPECT_EQ(plan(keeping(small(), {Mix::q4_0}), 16 * kGiB, {.quantize = "q4_0"}).origin, Origin::kept_copy);
  EXPECT_EQ(plan(keeping(small(), {Mix::q4_0}), 16 * kGiB, {.quantize = "none"}).origin, Origin::files);
}

TEST(Plan, AKeptCopyIsPreferredUnlessItIsNeedlesslyPoorOrTooLarge) {
  EXPECT_EQ(plan(keeping(small(), {Mix::q6_k}), 16 * kGiB).mix, Mix::q6_k);
  EXPECT_EQ(plan(keeping(small(), {Mix::q8_0, Mix::q6_k}), 16 * kGiB).mix, Mix::q8_0);
  EXPECT_EQ(plan(keeping(small(), {Mix::q4_k_m}), 16 * kGiB).mix, Mix::q8_0);
  EXPECT_EQ(plan(keeping(small(), {Mix::q8_0}), kGiB).origin, Origin::new_copy);
}

TEST(Plan, QuantizedFilesRunAsTheyAre) {
  EXPECT_EQ(plan(small(WeightType::q6_k), 16 * kGiB, {.quantize = "q4_0"}).mix, std::nullopt);
}

TEST(Plan, TheContextIsTheLongestThatFits) {
  EXPECT_EQ(plan(small(), 16 * kGiB).capacity.context, 131072);
  const ModelFacts model = large(WeightType::q4_k);
  const int context = plan(model, 6 * kGiB).capacity.context;
  EXPECT_TRUE(plan(model, 6 * kGiB, {.context = context, .batch = 512}).fits());
  EXPECT_FALSE(plan(model, 6 * kGiB, {.context = context + 1, .batch = 512}).fits());
  EXPECT_THAT([] { plan(small(), 16 * kGiB, {.context = 200000}); }, ThrowsMessage<Error>(HasSubstr("131072")));
}

TEST(Plan, FitsWheneverTheNearestPlanWould) {
  std::mt19937 random(1);
  const ModelFacts models[] = {small(), small(WeightType::q4_0), keeping(small(), {Mix::q5_k_m})};
  int made = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const uint64_t limit = (100 + random() % 2000) * kMiB;
    const ModelFacts& model = models[random() % 3];
    LoadOptions options{
        .max_memory = limit, .from_disk = random() % 2 == 0, .sequences = 1 + trial % 5, .scoring = trial % 3 == 0};
    const Plan planned = plan(model, 2 * kGiB, options);
    EXPECT_EQ(planned.budget_bytes, std::min(limit, 2 * kGiB));
    EXPECT_GE(planned.capacity.pages[0], pages_for(planned.capacity.context) * options.sequences);
    EXPECT_TRUE(options.from_disk || planned.on_disk.empty());
    made += planned.fits() ? 1 : 0;
    if (planned.fits()) continue;
    EXPECT_LT(limit, options.from_disk ? kGiB / 4 : kGiB);
    options.max_memory = planned.bytes.total();
    EXPECT_TRUE(plan(model, 2 * kGiB, options).fits());
  }
  EXPECT_GT(made, 100);
}

TEST(Plan, FromDiskLeavesTheEmbeddingFirstAndFillsTheBudget) {
  const ModelFacts model = large(WeightType::q4_k);
  EXPECT_THAT(plan(model, 16 * kGiB, {.from_disk = true}).on_disk, IsEmpty());
  const uint64_t whole = plan(model, 16 * kGiB, {.context = 2048}).bytes.total();
  EXPECT_THAT(plan(model, whole - 200 * kMiB, {.context = 2048, .batch = 512, .from_disk = true}).on_disk,
              ElementsAre("token_embd.weight"));

  const Plan half = plan(model, 2 * kGiB, {.from_disk = true});
  EXPECT_TRUE(half.fits());
  EXPECT_EQ(half.capacity.context, 2048);
  EXPECT_GT(half.bytes.total(), 2 * kGiB - 40 * kMiB);
  EXPECT_NEAR(half.bytes.weights + bytes_on_disk(half), plan(model, 16 * kGiB).bytes.weights, kMiB);
}

TEST(Plan, FromDiskLeavesExpertsBeforeWhatEveryTokenReads) {
  ModelSpec spec = large().spec;
  for (LayerSpec& layer : spec.layers) layer.experts = {8, 2};
  const Plan planned = plan(with_tensors(spec, WeightType::q4_k), 8 * kGiB, {.from_disk = true});
  EXPECT_TRUE(planned.fits());
  EXPECT_THAT(planned.on_disk, testing::Each(testing::AnyOf("token_embd.weight", HasSubstr("_exps."))));
}

TEST(Plan, FromDiskNeedsAGgufFileOrACopy) {
  EXPECT_FALSE(plan(large(), 2 * kGiB, {.quantize = "none", .from_disk = true}).fits());
  EXPECT_FALSE(plan(large(), 2 * kGiB, {.quantize = "q4_0", .from_disk = true}).fits());
  EXPECT_EQ(plan(large(), 2 * kGiB, {.from_disk = true}).origin, Origin::new_copy);
  const Plan kept = plan(keeping(large(), {Mix::q4_k_m}), 2 * kGiB, {.from_disk = true});
  EXPECT_TRUE(kept.fits());
  EXPECT_EQ(kept.origin, Origin::kept_copy);
}

TEST(Refusal, GivesTheFigures) {
  EXPECT_THAT([] { plan_or_refuse(large(), machine(6 * kGiB), Wishes({.quantize = "none"})); },
              ThrowsMessage<Error>(AllOf(HasSubstr("weights 15.0 GiB in bf16"), HasSubstr("can spare is 6.00 GiB"),
                                         HasSubstr("--quantize q5_k_m"), HasSubstr("close other programs"))));
}

TEST(Refusal, NamesOnlyWaysThatFit) {
  EXPECT_THAT(ways(small(), 16 * kGiB, {.context = 60000, .max_memory = 2 * kGiB}),
              AllOf(Contains(HasSubstr("use --context ")), Contains("use --kv q8_0"),
                    Contains(HasSubstr("raise --max-memory to"))));
  EXPECT_THAT(ways(large(WeightType::q8_0), 5 * kGiB),
              AllOf(Contains(HasSubstr("q4_k_m file")), Contains(HasSubstr("add --from-disk")),
                    Not(Contains(HasSubstr("--context"))), Not(Contains(HasSubstr("--quantize")))));
  EXPECT_THAT(ways(large(), 20 * kMiB), Not(Contains(HasSubstr("--"))));
}

TEST(Wishes, RefuseContradictionsAndUnknownWords) {
  EXPECT_THAT([] { Wishes({.device = "vulkan", .gpu_layers = 0}); }, ThrowsMessage<Error>(HasSubstr("--gpu-layers 0")));
  EXPECT_THROW(Wishes({.quantize = "f16"}), Error);
}

TEST(Warnings, NameRosetta) {
  Machine mac = machine(kGiB);
  EXPECT_THAT(slowness_warnings(mac, "avx2", 4), IsEmpty());
  mac.translated = true;
  EXPECT_THAT(slowness_warnings(mac, "avx2", 4), ElementsAre(HasSubstr("Rosetta")));
}

TEST(CacheGuard, AsksForWhatGrowingMayTake) {
  const ModelFacts model = large(WeightType::q4_k);
  uint64_t free_bytes = 0;
  const GrowthCheck check = guard_cache(model.spec, plan(model, 8 * kGiB), [&] { return free_bytes; });
  const auto may_grow = [&](int written, int wanted) { return check({&written, 1}, {&wanted, 1}); };
  // A page is 8 MiB in all, and the first takes a huge page in each of 32 layers.
  free_bytes = 64 * kMiB;
  EXPECT_FALSE(may_grow(0, 1));
  EXPECT_TRUE(may_grow(1, 2));
  EXPECT_FALSE(may_grow(8, 9));
  free_bytes = 96 * kMiB;
  EXPECT_TRUE(may_grow(0, 1));
  free_bytes = 16 * kMiB;
  EXPECT_FALSE(may_grow(1, 2));
}

}  // namespace
}  // namespace caravan
