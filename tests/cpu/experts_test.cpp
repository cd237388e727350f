#include <numeric>

#include "cpu/test_matrix.h"

namespace caravan::testing {
namespace {

constexpr int kExperts = 7;
constexpr int kUsed = 3;
constexpr int kWidth = 256;
constexpr int kOutputs = 170;

struct Mixture {
  Mixture(std::mt19937& random, WeightType gate_type, WeightType up_type, WeightType down_type)
      : router(random, {WeightType::f32, kExperts, kWidth}),
        gate(random, {gate_type, 96, kWidth, kExperts}),
        up(random, {up_type, 96, kWidth, kExperts}),
        down(random, {down_type, kOutputs, 96, kExperts}) {}

  std::vector<float> mix(Device& device, std::span<const float> inputs, bool normalized = true) const {
    const int tokens = static_cast<int>(inputs.size()) / kWidth;
    Buffer& out = device.output(size_t{kOutputs} * tokens);
    device.backend->mix_experts({&device.buffer(inputs), tokens}, {router.on(device).get(), kUsed, normalized},
                                {{gate.on(device).get()}, {up.on(device).get()}, down.on(device).get()}, out);
    return device.read(out, size_t{kOutputs} * tokens);
  }

  // One token, through each chosen expert as a plain feed-forward.
  std::vector<float> by_steps(Device& device, std::span<const float> input, bool normalized) const {
    const std::vector<float> scores = project(device, *router.on(device), input);
    std::vector<int> order(kExperts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int expert) { return scores[expert]; });
    double total = 0;
    for (int rank = 0; rank < (normalized ? kUsed : kExperts); ++rank) total += std::exp(double{scores[order[rank]]});

    std::vector<float> sum(kOutputs);
    for (const int expert : std::span(order).first(kUsed)) {
      Buffer& out = device.output(kOutputs);
      device.backend->feed_forward({&device.buffer(input), 1},
                                   {{gate.members_on(device, expert, 1).get()},
                                    {up.members_on(device, expert, 1).get()},
                                    down.members_on(device, expert, 1).get()},
                                   out);
      const std::vector<float> result = device.read(out, kOutputs);
      const double weight = std::exp(double{scores[expert]}) / total;
      for (int index = 0; index < kOutputs; ++index) sum[index] += static_cast<float>(weight * result[index]);
    }
    return sum;
  }

  TestMatrix router;
  TestMatrix gate;
  TestMatrix up;
  TestMatrix down;
};

using Experts = EveryIsa;
using enum WeightType;

TEST_P(Experts, AMixtureIsTheWeightedSumOfItsChosenExperts) {
  Device device(GetParam(), 2);
  const Mixture mixture(random, q4_0, q4_0, q8_0);
  for (const bool normalized : {true, false}) {
    const std::vector<float> input = random_floats(random, kWidth, 0.1F);
    const std::vector<float> expected = mixture.by_steps(device, input, normalized);
    EXPECT_LT(largest_difference(mixture.mix(device, input, normalized), expected), std::ranges::max(expected) * 1e-5F);
  }
}

TEST_P(Experts, ARowGetsTheSameBitsInAnyBatchOnAnyThreads) {
  for (const Mixture& mixture : {Mixture(random, q4_k, q4_k, q5_0), Mixture(random, q6_k, f16, bf16)}) {
    const std::vector<float> inputs = random_floats(random, size_t{40} * kWidth, 0.1F);
    Device three(GetParam(), 3);
    const std::vector<float> together = mixture.mix(three, inputs);
    for (const auto& [threads, tokens] : {std::pair<int, size_t>{1, 1}, {3, 1}, {2, 2}, {1, 17}}) {
      Device device(GetParam(), threads);
      EXPECT_TRUE(same_bits(mixture.mix(device, std::span(inputs).last(tokens * kWidth)),
                            std::span(together).last(tokens * kOutputs)))
          << tokens << " tokens";
    }
  }
}

TEST_P(Experts, ANanInOneRowReachesThatRowAlone) {
  Device device(GetParam(), 2);
  std::vector<float> inputs = random_floats(random, size_t{2} * kWidth, 0.1F);
  inputs[5] = NAN;
  const std::vector<float> out = Mixture(random, q4_0, q4_0, q4_0).mix(device, inputs);
  EXPECT_TRUE(std::isnan(out.front()));
  EXPECT_TRUE(std::isfinite(out.back()));
}

INSTANTIATE_TEST_SUITE_P(Kernels, Experts, ::testing::ValuesIn(cpu::usable_isas()), EveryIsa::name);

}  // namespace
}  // namespace caravan::testing
