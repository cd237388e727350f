#pragma once

#include <cstdlib>

#include "cpu/device.h"
#include "vulkan/vulkan_backend.h"

namespace caravan::testing {

// What a narrow back end lets one shader see, and one dispatch span.
inline constexpr uint64_t kNarrowBinding = 256 << 10;
inline constexpr uint32_t kFewGroups = 7;

inline constexpr Activation kActivations[] = {Activation::silu, Activation::gelu, Activation::exact_gelu,
                                              Activation::sigmoid, Activation::clamped_silu};

// The first device, or the one that CARAVAN_TEST_DEVICE numbers.
inline vulkan::Gpu tested_gpu() {
  const char* index = std::getenv("CARAVAN_TEST_DEVICE");
  return vulkan::find_gpus().at(index == nullptr ? 0 : std::atoi(index));
}

inline vulkan::Gpu narrowed(vulkan::Gpu gpu) {
  gpu.limits = {kNarrowBinding, 4 * kNarrowBinding, kFewGroups, false};
  return gpu;
}

// Each back end compiles its own pipelines, so the tests share two. They go before the drivers are unloaded.
class SharedBackends final : public ::testing::Environment {
 public:
  void TearDown() override { usual = narrow = nullptr; }

  std::shared_ptr<vulkan::GpuBackend> usual;
  std::shared_ptr<vulkan::GpuBackend> narrow;
};
inline auto* const shared_backends =
    static_cast<SharedBackends*>(::testing::AddGlobalTestEnvironment(new SharedBackends));

// Each entry is to be within `share` of the largest expected magnitude.
inline ::testing::AssertionResult near(std::span<const float> actual, std::span<const float> expected, float share) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " values for " << expected.size();
  }
  const float allowed = share * largest_difference(expected, std::vector<float>(expected.size()));
  if (!std::isfinite(allowed)) return ::testing::AssertionFailure() << "the reference is not finite";
  for (size_t index = 0; index < actual.size(); ++index) {
    if (std::abs(actual[index] - expected[index]) <= allowed) continue;
    return ::testing::AssertionFailure() << "value " << index << " of " << actual.size() << " is " << actual[index]
                                         << ", not " << expected[index] << " within " << allowed;
  }
  return ::testing::AssertionSuccess();
}

class OnGpu : public ::testing::Test {
 protected:
  // Sums of floats in another order.
  static constexpr float kFloats = 2e-5F;
  // A last-bit difference can move an int8 activation by a step.
  static constexpr float kRounded = 5e-3F;
  // Follows every output, and must still be there afterwards.
  static constexpr float kFence = 0.0078125F;

  explicit OnGpu(bool is_narrow = false) : shared(is_narrow ? shared_backends->narrow : shared_backends->usual) {
    if (!shared) shared = vulkan::make_backend(is_narrow ? narrowed(tested_gpu()) : tested_gpu(), {{}, 2});
  }

  Device gpu() const { return Device(shared); }
  // The portable kernels, which round activations to the whole range of int8 as the shaders do.
  static Device cpu() { return {cpu::usable_isas().back(), 1}; }

  int draw(int least, int most) { return least + static_cast<int>(random() % (most + 1 - least)); }

  static Buffer& fenced_output(Device& device, size_t floats) {
    std::vector<float> values(floats, NAN);
    values.resize(floats + 3, kFence);
    return device.buffer(values);
  }
  static std::vector<float> read_fenced(const Device& device, Buffer& out, size_t floats) {
    std::vector<float> values = device.read(out, floats + 3);
    EXPECT_EQ(std::count(values.end() - 3, values.end(), kFence), 3) << "written past the end";
    values.resize(floats);
    return values;
  }

  // Runs `work(device)` on both devices, with the same random numbers.
  template <class Work>
  ::testing::AssertionResult agree(float share, const Work& work) {
    const std::mt19937 start = random;
    Device reference = cpu();
    const std::vector<float> expected = work(reference);
    random = start;
    Device device = gpu();
    return near(work(device), expected, share);
  }

  std::shared_ptr<vulkan::GpuBackend>& shared;
  std::mt19937 random{1};
};

// A fixture's tests, on a back end with low limits and no integer dot products.
template <class Fixture>
class Narrow : public Fixture {
 protected:
  Narrow() : Fixture(true) {}
};

}  // namespace caravan::testing
