#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <random>

#include "base/error.h"
#include "base/gpu_presence.h"
#include "base/output_file.h"
#include "runtime/trial.h"
#include "runtime/trial_records.h"

namespace caravan {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;
using vulkan::GpuKind;
using Check = TrialRecord::Check;

constexpr Pace kCpu = {20e9, 200e9};
constexpr int64_t kDay = 86400;
const DeviceWish kAuto;
const DeviceWish kVulkan = DeviceWish::parse("vulkan");

TrialRecord timed(double decode, double prefill) {
  return {Check::passed, Pace{decode * kCpu.bytes_per_second, prefill * kCpu.products_per_second}, kTimedBytes};
}

std::vector<Candidate> candidates_of(std::initializer_list<std::pair<GpuKind, TrialRecord>> devices) {
  std::vector<Candidate> candidates;
  for (const auto& [kind, record] : devices) {
    const int index = static_cast<int>(candidates.size());
    candidates.push_back({{.index = index, .name = fmt::format("card {}", index), .kind = kind}, record});
  }
  return candidates;
}

int chosen(const DeviceWish& wish, const std::vector<Candidate>& candidates) {
  const DeviceChoice choice = decide(wish, candidates, kCpu);
  return choice.gpu ? choice.gpu->index : -1;
}

TEST(DeviceWish, TakesOnlyItsFourForms) {
  EXPECT_EQ(DeviceWish::parse("cpu").kind, DeviceWish::Kind::cpu);
  EXPECT_EQ(DeviceWish::parse("vulkan:12").index, 12);
  for (const char* text : {"", "cuda", "vulkan:", "vulkan:-1", "vulkan:1x", "vulkan: 1", "vulkan:99999999999"}) {
    EXPECT_THROW(DeviceWish::parse(text), Error) << text;
  }
}

TEST(Decision, DecodingCountsMostAndPromptsToo) {
  EXPECT_EQ(chosen(kAuto, candidates_of({{GpuKind::integrated, timed(0.95, 3)}})), 0);
  EXPECT_EQ(chosen(kAuto, candidates_of({{GpuKind::integrated, timed(0.5, 100)}})), -1);
  EXPECT_EQ(chosen(kAuto, candidates_of({{GpuKind::integrated, timed(1.1, 0.2)}})), -1);
  EXPECT_THAT(decide(kAuto, candidates_of({{GpuKind::integrated, timed(0.5, 2)}}), kCpu).reason,
              HasSubstr("slower than the CPU (0.50x the CPU's speed at decoding, 2.00x at prompts)"));
}

TEST(Decision, AutoTakesTheFastestSoundRealDeviceOfAnyMachine) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<Candidate> candidates;
    int expected = -1;
    double fastest = 1;
    for (int index = 0; index < 1 + round % 4; ++index) {
      const double speed = std::uniform_real_distribution(0.1, 3.0)(random);
      Candidate each{{.index = index, .kind = static_cast<GpuKind>(random() % 4)}, timed(speed, speed)};
      const auto trouble = random() % 6;
      if (trouble == 0) each.gpu.unfit = "it is too old";
      if (trouble == 1) each.record = {.check = Check::failed, .fault = "wrong"};
      if (trouble == 2) each.record.fault = "lost";
      if (trouble > 2 && each.gpu.kind != GpuKind::software && speed > fastest) expected = index, fastest = speed;
      candidates.push_back(each);
    }
    const DeviceChoice choice = decide(kAuto, candidates, kCpu);
    ASSERT_EQ(chosen(kAuto, candidates), expected);
    ASSERT_NE(choice.reason, "");
    ASSERT_EQ(choice.seen.size(), candidates.size());
    for (const GpuVerdict& seen : choice.seen) ASSERT_NE(seen.verdict, "");
  }
}

TEST(Decision, ASoftwareRasterizerIsTriedOnlyIfAskedForAndAloneOrNamed) {
  const auto alone = candidates_of({{GpuKind::software, timed(9, 9)}});
  EXPECT_THAT(contenders(kAuto, alone), IsEmpty());
  EXPECT_THAT(decide(kAuto, alone, {}).reason, HasSubstr("software rasterizer"));
  EXPECT_EQ(chosen(kVulkan, alone), 0);

  const auto beside =
      candidates_of({{GpuKind::software, timed(9, 9)}, {GpuKind::discrete, {Check::failed, {}, 0, "NaN"}}});
  EXPECT_EQ(chosen(DeviceWish::parse("vulkan:0"), beside), 0);
  EXPECT_THAT([&] { chosen(kVulkan, beside); },
              ThrowsMessage<Error>(AllOf(HasSubstr("card 1"), HasSubstr("NaN"), HasSubstr("--device cpu"))));
  EXPECT_THAT([&] { chosen(DeviceWish::parse("vulkan:2"), beside); },
              ThrowsMessage<Error>(HasSubstr("only vulkan:0 (card 0), vulkan:1 (card 1)")));
}

TEST(Decision, AskedForItTakesTheBestGpuEvenIfTheCpuIsFaster) {
  EXPECT_THAT(contenders(kVulkan, candidates_of({{GpuKind::integrated, {}}, {GpuKind::discrete, {}}})),
              ElementsAre(1, 0));
  EXPECT_EQ(chosen(kVulkan, candidates_of({{GpuKind::discrete, timed(0.1, 1)}, {GpuKind::integrated, timed(0.2, 1)}})),
            1);
}

TEST(Trials, AreRunOnceAndRestAfterTwoSetbacks) {
  const auto is_due_at = [](const TrialRecord& record, int64_t now) { return is_due(kAuto, record, kTimedBytes, now); };
  EXPECT_TRUE(is_due_at({}, 0));
  EXPECT_FALSE(is_due_at(timed(1, 1), 0));
  EXPECT_TRUE(is_due_at({Check::passed}, 0));
  EXPECT_FALSE(is_due(kVulkan, {Check::passed}, kTimedBytes, 0));
  EXPECT_TRUE(is_due_at({Check::passed, kCpu, kTimedBytes / 4}, 0));
  EXPECT_FALSE(is_due_at({Check::failed, {}, 0, "wrong"}, 999 * kDay));
  EXPECT_TRUE(is_due(kVulkan, {Check::failed, {}, 0, "wrong"}, kTimedBytes, 0));

  const auto after = [](int setbacks) { return TrialRecord{Check::none, {}, 0, "hung", setbacks, 10 * kDay}; };
  EXPECT_TRUE(is_due_at(after(1), 10 * kDay));
  EXPECT_FALSE(is_due_at(after(2), 11 * kDay - 1));
  EXPECT_TRUE(is_due_at(after(2), 11 * kDay));
  EXPECT_FALSE(is_due_at(after(3), 11 * kDay));
  EXPECT_TRUE(is_due_at(after(99), 42 * kDay));
  EXPECT_TRUE(is_due_at(after(2), 0));
  EXPECT_TRUE(is_due(kVulkan, after(2), kTimedBytes, 10 * kDay));
}

class InAFolder : public ::testing::Test {
 protected:
  ~InAFolder() override { std::filesystem::remove_all(folder); }
  const Path folder = Path(::testing::TempDir()) / fmt::format("caravan-choice-{}", ::getpid());
};

TEST_F(InAFolder, ARecordComesBackWholeOrNotAtAll) {
  const Path path = folder / "gpu.trial";
  write_trial(path, {Check::passed, Pace{1.25e11, 3e12}, 77, "two\nlines", 3, 1234});
  const TrialRecord read = read_trial(path);
  EXPECT_EQ(std::tie(read.check, read.room_bytes, read.fault, read.setbacks, read.setback_time),
            std::tuple(Check::passed, 77U, "two lines", 3, 1234));
  EXPECT_EQ(read.pace.value().products_per_second, 3e12);

  const std::string whole = read_file(path, 1000);
  for (size_t place = 0; place < whole.size(); place += 5) {
    std::string damaged = whole;
    damaged[place] ^= 1;
    OutputFile file(path);
    file.clear();
    file.append(damaged);
    EXPECT_EQ(read_trial(path).check, Check::none) << place;
  }
  write_trial(path / "under a file", {Check::passed});
  EXPECT_EQ(read_trial(path / "under a file").check, Check::none);
}

#ifdef __linux__
TEST_F(InAFolder, OnlyANodeThatComputesShowsAGpu) {
  replace_file(folder / "dev/dri/card0", "");
  EXPECT_FALSE(probe_gpu_presence(folder).is_possible);
  for (const char* node : {"dev/dri/renderD128", "dev/nvidiactl", "dev/dxg"}) {
    replace_file(folder / node, "");
    EXPECT_TRUE(probe_gpu_presence(folder).is_possible) << node;
    std::filesystem::remove(folder / node);
  }
}
#endif

TEST(Check, OneWrongRowFailsIt) {
  const std::vector<float> expected = {3, 4, 3, 4};
  EXPECT_EQ(relative_error(expected, expected, 2), 0);
  EXPECT_DOUBLE_EQ(relative_error(expected, std::vector<float>{3, 4, 3, 5}, 2), 0.2);
  EXPECT_EQ(relative_error(expected, std::vector<float>{NAN, 4, 3, 4}, 2), INFINITY);
}

TEST(Check, PassesTheScalarKernelsAgainstTheFastest) {
  const std::vector<cpu::Isa> isas = cpu::usable_isas();
  for (const WeightType type : {WeightType::f16, WeightType::q4_k}) {
    EXPECT_EQ(check_device(cpu_opener(isas.back(), 1), cpu_opener(isas.front(), 1), type), "");
  }
}

}  // namespace
}  // namespace caravan
