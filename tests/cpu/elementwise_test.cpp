#include "cpu/device.h"

namespace caravan::testing {
namespace {

using Elementwise = EveryIsa;

// Below, at and past every vector width and unrolling.
constexpr int kWidths[] = {2, 6, 16, 30, 64, 70, 130, 256};

TEST_P(Elementwise, NormalizeDividesByTheRootMeanSquare) {
  for (const int width : kWidths) {
    const std::vector<float> values = random_floats(random, width, 3);
    const std::vector<float> weights = random_floats(random, width);
    double squares = 0;
    for (const double value : values) squares += value * value;
    std::vector<float> expected(width);
    for (int index = 0; index < width; ++index) {
      expected[index] = values[index] * weights[index] / std::sqrt(squares / width + 0.5);
    }
    std::vector<float> actual(width, NAN);
    GetParam().kernels->normalize(values.data(), weights.data(), 0.5F, width, actual.data());
    EXPECT_LT(largest_difference(actual, expected), 2e-6) << width;
  }
}

TEST_P(Elementwise, RotateTurnsEitherKindOfPair) {
  for (const Pairing pairing : {Pairing::neighbours, Pairing::halves}) {
    for (const int width : kWidths) {
      std::vector<float> values = random_floats(random, width + 3);
      const std::vector<float> turns = random_floats(random, width);
      std::vector<float> expected = values;
      for (int pair = 0; pair < width / 2; ++pair) {
        const int first = pairing == Pairing::neighbours ? 2 * pair : pair;
        const int second = pairing == Pairing::neighbours ? first + 1 : first + width / 2;
        expected[first] = double{values[first]} * turns[first] - double{values[second]} * turns[second];
        expected[second] = double{values[first]} * turns[second] + double{values[second]} * turns[first];
      }
      GetParam().kernels->rotate(pairing, values.data(), turns.data(), width);
      EXPECT_LT(largest_difference(values, expected), 1e-6) << width;
    }
  }
}

TEST_P(Elementwise, GeluFollowsItsFormulaToTheExtremes) {
  std::vector<float> gates = random_floats(random, 64, 3);
  std::ranges::copy(std::vector<float>{0, 40, -40, -1e20F}, gates.begin());
  std::vector<float> expected;
  expected.reserve(gates.size());
  for (const double x : gates) expected.push_back(x * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))));
  GetParam().kernels->gate(Activation::gelu, gates.data(), std::vector<float>(64, 2).data(), 64, gates.data());
  EXPECT_LT(largest_difference(gates, expected), 1e-5);
}

TEST_P(Elementwise, ScaleCapsAValueAlikeWhereverItLies) {
  Device device(GetParam(), 2);
  const std::vector<float> values = random_floats(random, 50'003, 80);
  std::vector<float> expected;
  expected.reserve(values.size());
  for (const double value : values) expected.push_back(30 * std::tanh(value / 2 / 30));
  const auto scaled = [&](size_t count) {
    Buffer& buffer = device.buffer(std::span(values).last(count));
    device.backend->scale(buffer, count, 0.5F, 30);
    return device.read(buffer, count);
  };
  EXPECT_LT(largest_difference(scaled(values.size()), expected), 2e-5);
  EXPECT_TRUE(same_bits(scaled(64), std::span<const float>(scaled(values.size())).last(64)));
}

INSTANTIATE_TEST_SUITE_P(Kernels, Elementwise, ::testing::ValuesIn(cpu::usable_isas()), EveryIsa::name);

}  // namespace
}  // namespace caravan::testing
