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

TEST_P(Elementwise, RotateTurnsNeighbouringPairs) {
  constexpr int kHeads = 3;
  for (const int width : kWidths) {
    std::vector<float> values = random_floats(random, size_t{kHeads} * width);
    const std::vector<float> turns = random_floats(random, width);
    std::vector<float> expected(values.size());
    for (size_t index = 0; index < values.size(); index += 2) {
      const double cosine = turns[index % width];
      const double sine = turns[index % width + 1];
      expected[index] = values[index] * cosine - values[index + 1] * sine;
      expected[index + 1] = values[index] * sine + values[index + 1] * cosine;
    }
    GetParam().kernels->rotate(values.data(), turns.data(), kHeads, width);
    EXPECT_LT(largest_difference(values, expected), 1e-6) << width;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Elementwise, ::testing::ValuesIn(cpu::usable_isas()), EveryIsa::name);

}  // namespace
}  // namespace caravan::testing
