#include "cpu/mixture.h"

namespace caravan::testing {
namespace {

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
