#include "cpu/test_matrix.h"

namespace caravan::testing {
namespace {

int columns_for(WeightType type) { return is_quantized(type) ? 512 : 75; }

using Matmul = EveryIsa;

TEST_P(Matmul, EveryTypeMatchesItsDecodedValues) {
  Device device(GetParam(), 2);
  for (const TypeInfo& info : kWeightTypes) {
    const TestMatrix matrix(random, {info.type, 45, columns_for(info.type)});
    const int top = GetParam().kernels->matrix(info.type).format.top;
    const std::vector<float> inputs = exact_activations(random, size_t{9} * matrix.shape.columns, top);
    expect_products(matrix, inputs, project(device, *matrix.on(device), inputs));
  }
}

TEST_P(Matmul, TheLargestProductsDoNotOverflow) {
  Device device(GetParam(), 1);
  for (const TypeInfo& info : kWeightTypes) {
    if (!is_quantized(info.type)) continue;
    for (const int fill : {0x00, 0x7F, 0x80, 0xFF}) {
      const TestMatrix matrix = filled_matrix(random, info, fill);
      const auto top = static_cast<float>(GetParam().kernels->matrix(info.type).format.top);
      for (const int tokens : {2, 8}) {
        std::vector<float> inputs(tokens * size_t{256}, top);
        std::fill_n(inputs.begin(), 256, -top);
        expect_products(matrix, inputs, project(device, *matrix.on(device), inputs));
      }
    }
  }
}

TEST_P(Matmul, ATokenGetsTheSameBitsInAnyBatchOnAnyThreads) {
  Device one(GetParam(), 1);
  Device three(GetParam(), 3);
  for (const TypeInfo& info : kWeightTypes) {
    const TestMatrix matrix(random, {info.type, 70, is_quantized(info.type) ? 2304 : 75});
    const std::vector<float> inputs = random_floats(random, size_t{40} * matrix.shape.columns);
    const std::vector<float> together = project(one, *matrix.on(one), inputs);
    const std::unique_ptr<Matrix> packed = matrix.on(three);
    for (const size_t tokens : {1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 21}) {
      const auto part = std::span(inputs).last(tokens * matrix.shape.columns);
      ASSERT_TRUE(same_bits(project(three, *packed, part), std::span(together).last(tokens * matrix.shape.rows)))
          << info.name << ", " << tokens << " tokens";
    }
  }
}

TEST_P(Matmul, EmbeddingReadsBackEveryTypeExactly) {
  Device device(GetParam(), 2);
  for (const TypeInfo& info : kWeightTypes) {
    const TestMatrix matrix(random, {info.type, 35, columns_for(info.type)});
    std::vector<Token> tokens;
    for (Token token = 100; token <= 135; ++token) tokens.push_back(token);
    std::vector<float> expected = matrix.values();
    expected.resize(tokens.size() * matrix.shape.columns);  // the last token is another rank's
    Buffer& out = device.output(expected.size());
    device.backend->embed(*matrix.on(device), 100, tokens, out);
    EXPECT_TRUE(same_bits(device.read(out, expected.size()), expected)) << info.name;
  }
}

TEST_P(Matmul, FeedForwardEqualsItsSteps) {
  using enum WeightType;
  Device device(GetParam(), 2);
  const WeightType mixes[][3] = {{f32, f16, bf16}, {q4_0, q4_0, q8_0}, {q4_k, q6_k, q4_k}, {q5_1, f16, q6_k}};
  for (const auto& [gate_type, up_type, down_type] : mixes) {
    const int channels = is_quantized(down_type) ? 256 : 77;
    const auto gate = TestMatrix(random, {gate_type, channels, 256}).on(device);
    const auto up = TestMatrix(random, {up_type, channels, 256}).on(device);
    const auto down = TestMatrix(random, {down_type, 40, channels}).on(device);
    const Buffer& bias = device.buffer(random_floats(random, channels));
    for (const int tokens : {1, 14}) {
      const std::vector<float> inputs = random_floats(random, tokens * size_t{256}, 0.2F);
      std::vector<float> middle = project(device, *gate, inputs, &bias);
      const std::vector<float> ups = project(device, *up, inputs);
      for (size_t index = 0; index < middle.size(); ++index)
        middle[index] *= ups[index] / (1 + std::exp(-middle[index]));
      const std::vector<float> expected = project(device, *down, middle);

      Buffer& out = device.output(expected.size());
      device.backend->feed_forward({&device.buffer(inputs), tokens}, {{gate.get(), &bias}, {up.get()}, down.get()},
                                   out);
      // A last-bit difference in the middle can move an int8 activation by a step.
      const float tolerance = std::ranges::max(expected) * (is_quantized(down_type) ? 5e-3F : 1e-5F);
      EXPECT_LE(largest_difference(device.read(out, expected.size()), expected), tolerance);
    }
  }
}

TEST_P(Matmul, FeedForwardGivesTheSameBitsInAnyBatchOnAnyThreads) {
  constexpr size_t kWidth = 32;
  constexpr int kChannels = 1280;
  const TestMatrix gate(random, {WeightType::q4_0, kChannels, kWidth});
  const TestMatrix up(random, {WeightType::q8_0, kChannels, kWidth});
  const TestMatrix down(random, {WeightType::q4_0, kWidth, kChannels});
  const std::vector<float> inputs = random_floats(random, 129 * kWidth);
  const auto run = [&](int threads, int tokens) {
    Device device(GetParam(), threads);
    Buffer& out = device.output(tokens * kWidth);
    device.backend->feed_forward({&device.buffer(std::span(inputs).last(tokens * kWidth)), tokens},
                                 {{gate.on(device).get()}, {up.on(device).get()}, down.on(device).get()}, out);
    return device.read(out, tokens * kWidth);
  };
  const std::vector<float> together = run(3, 129);
  for (const auto& [threads, tokens] : {std::pair{1, 1}, {3, 1}, {1, 7}, {3, 14}, {1, 64}}) {
    EXPECT_TRUE(same_bits(run(threads, tokens), std::span(together).last(tokens * kWidth))) << tokens << " tokens";
  }
}

TEST_P(Matmul, AStreamedMatrixGivesTheSameBitsAsAResidentOne) {
  Device device(GetParam(), 2);
  for (const TypeInfo& info : kWeightTypes) {
    const TestMatrix matrix(random, {info.type, 70, is_quantized(info.type) ? 256 : 45});
    const auto streamed = device.backend->make_streamed_matrix(matrix.shape, matrix.reader());
    for (const size_t tokens : {1, 14}) {
      const std::vector<float> inputs = random_floats(random, tokens * matrix.shape.columns);
      EXPECT_TRUE(same_bits(project(device, *streamed, inputs), project(device, *matrix.on(device), inputs)))
          << info.name;
    }
    const Token last[] = {69};
    Buffer& row = device.output(matrix.shape.columns);
    device.backend->embed(*streamed, 0, last, row);
    EXPECT_TRUE(same_bits(device.read(row, matrix.shape.columns),
                          std::span<const float>(matrix.values()).last(matrix.shape.columns)))
        << info.name;
  }
}

TEST_P(Matmul, AMatrixWithNoColumnsGivesZeros) {
  Device device(GetParam(), 2);
  for (const WeightType type : {WeightType::f16, WeightType::q4_0, WeightType::q6_k}) {
    const auto matrix = TestMatrix(random, {type, 40, 0}).on(device);
    for (const int tokens : {1, 14}) {
      const std::vector<float> zeros(tokens * size_t{40});
      const Projection projection[] = {{{matrix.get()}, &device.output(zeros.size())}};
      device.backend->project({&device.output(1), tokens}, projection);
      EXPECT_EQ(device.read(*projection[0].out, zeros.size()), zeros);
    }
  }
}

TEST_P(Matmul, Mxfp4ScalesMayBeSubnormal) {
  Device device(GetParam(), 1);
  TestMatrix matrix(random, {WeightType::mxfp4, 4, 32});
  for (int row = 0; row < 4; ++row) matrix.bytes[row * row_bytes(WeightType::mxfp4, 32)] = static_cast<std::byte>(row);
  std::vector<float> inputs = exact_activations(random, 32, 127);
  for (float& input : inputs) input *= 0x1p40F;
  expect_products(matrix, inputs, project(device, *matrix.on(device), inputs));
}

TEST_P(Matmul, ANanInTheInputReachesTheOutput) {
  Device device(GetParam(), 1);
  const auto matrix = TestMatrix(random, {WeightType::q4_0, 32, 64}).on(device);
  for (int position = 0; position < 32; ++position) {
    std::vector<float> input = random_floats(random, 64);
    input[position] = NAN;
    EXPECT_TRUE(std::isnan(project(device, *matrix, input)[0])) << position;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, Matmul, ::testing::ValuesIn(cpu::usable_isas()), EveryIsa::name);

}  // namespace
}  // namespace caravan::testing
