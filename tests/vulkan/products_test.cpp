#include "cpu/mixture.h"
#include "vulkan/gpus.h"

namespace caravan::testing {
namespace {

using enum WeightType;

// The fewest tokens that are multiplied in tiles. One token has a kernel of its own, and the counts between another.
constexpr int kTiled = 17;
// With these, the average expert of a Mixture gets that many.
constexpr int kTiledMixture = (kTiled * kExperts + kUsed - 1) / kUsed;

// An odd number of blocks, and for floats no multiple of any vector's length.
int columns_for(WeightType type) {
  const int block = type_info(type).block_values;
  return block == 1 ? 75 : block == 32 ? 352 : 768;
}

struct Network {
  WeightType gate, up, down;
  int width, channels, outputs;
};

class Products : public OnGpu {
 protected:
  using OnGpu::OnGpu;

  static float tolerance(WeightType type) { return is_quantized(type) ? kRounded : kFloats; }

  void expect_exact_products(const MatrixShape& shape, std::initializer_list<size_t> batches) {
    Device device = gpu();
    const TestMatrix matrix(random, shape);
    const auto placed = matrix.on(device);
    for (const size_t tokens : batches) {
      SCOPED_TRACE(::testing::Message() << tokens << " tokens, " << shape.rows << " by " << shape.columns);
      const std::vector<float> inputs = exact_activations(random, tokens * shape.columns, 127);
      expect_products(matrix, inputs, project(device, *placed, inputs));
    }
  }

  void expect_exact_embedding(const MatrixShape& shape, bool streamed = false) {
    const TestMatrix table(random, shape);
    std::vector<Token> tokens = {99, 100, 100, 99 + shape.rows, 100 + shape.rows, 0, -1};
    for (int count = 0; count < 20; ++count) tokens.push_back(100 + static_cast<Token>(random() % shape.rows));
    EXPECT_TRUE(agree(0, [&](Device& device) {
      const auto placed = streamed ? device.backend->make_streamed_matrix(shape, table.reader()) : table.on(device);
      Buffer& out = fenced_output(device, tokens.size() * shape.columns);
      device.backend->embed(*placed, 100, tokens, out);
      return read_fenced(device, out, tokens.size() * shape.columns);
    })) << type_info(shape.type).name;
  }

  // One normalised input through several matrices, the first and third with a bias.
  std::vector<float> project_all(Device& device, const std::vector<MatrixShape>& shapes, int tokens) {
    const size_t columns = shapes[0].columns;
    std::vector<std::unique_ptr<Matrix>> matrices;
    std::vector<Projection> projections;
    for (const MatrixShape& shape : shapes) {
      matrices.push_back(TestMatrix(random, shape).on(device));
      const Buffer* bias = matrices.size() % 2 == 1 ? &device.buffer(random_floats(random, shape.rows)) : nullptr;
      projections.push_back({{matrices.back().get(), bias}, &fenced_output(device, size_t{1} * tokens * shape.rows)});
    }
    const std::vector<float> inputs = random_floats(random, tokens * columns, 3);
    Buffer& input = device.buffer(inputs);
    device.backend->project({&input, tokens, &device.buffer(random_floats(random, columns, 0.2F, 1)), 2}, projections);
    EXPECT_EQ(device.read(input, inputs.size()), inputs);
    std::vector<float> all;
    for (const Projection& each : projections) {
      const size_t floats = size_t{1} * tokens * each.weights.matrix->shape.rows;
      std::ranges::copy(read_fenced(device, *each.out, floats), std::back_inserter(all));
    }
    return all;
  }

  // The last `tokens` of 70 rows. SiLU comes with biases, and GELU with a norm.
  std::vector<float> feed(Device& device, const Network& net, Activation activation, size_t tokens) {
    const auto gate = TestMatrix(random, {net.gate, net.channels, net.width}).on(device);
    const auto up = TestMatrix(random, {net.up, net.channels, net.width}).on(device);
    const auto down = TestMatrix(random, {net.down, net.outputs, net.channels}).on(device);
    const auto vector = [&](Activation with, int floats) {
      return with == activation ? &device.buffer(random_floats(random, floats, 0.2F)) : nullptr;
    };
    const std::vector<float> inputs = random_floats(random, size_t{70} * net.width, 0.2F);
    Buffer& out = fenced_output(device, tokens * net.outputs);
    device.backend->feed_forward({&device.buffer(std::span(inputs).last(tokens * net.width)), static_cast<int>(tokens),
                                  vector(Activation::gelu, net.width), 1e-5F},
                                 {{gate.get(), vector(Activation::silu, net.channels)},
                                  {up.get(), vector(Activation::silu, net.channels)},
                                  down.get(),
                                  activation},
                                 out);
    return read_fenced(device, out, tokens * net.outputs);
  }

  void expect_mixtures(const Mixture& mixture, float share, std::initializer_list<size_t> batches) {
    for (const size_t tokens : batches) {
      const std::vector<float> inputs = random_floats(random, tokens * kWidth, 0.1F);
      for (const bool normalized : {true, false}) {
        EXPECT_TRUE(agree(share, [&](Device& device) { return mixture.mix(device, inputs, normalized); }))
            << tokens << " tokens, normalized " << normalized;
      }
    }
  }
};

TEST_F(Products, EveryTypeMatchesItsDecodedValuesForOneToken) {
  for (const TypeInfo& info : kWeightTypes) expect_exact_products({info.type, 67, columns_for(info.type)}, {1});
}

TEST_F(Products, EveryTypeMatchesItsDecodedValuesInBatches) {
  for (const TypeInfo& info : kWeightTypes) expect_exact_products({info.type, 67, columns_for(info.type)}, {5, kTiled});
}

TEST_F(Products, ARowOfFloatsMayStandBesideQuantizedMatrices) {
  for (const int tokens : {1, 5, kTiled}) {
    EXPECT_TRUE(agree(kRounded, [&](Device& device) {
      return project_all(device, {{q4_0, 70, 96}, {f32, 1, 96}, {q4_0, 1, 96}}, tokens);
    })) << tokens;
  }
}

TEST_F(Products, EveryTypeMatchesTheCpuAndGivesTheSameBitsInAnyBatch) {
  for (const TypeInfo& info : kWeightTypes) {
    SCOPED_TRACE(info.name);
    const TestMatrix matrix(random, {info.type, 19, is_quantized(info.type) ? 2304 : 1099});
    const std::vector<float> inputs = random_floats(random, size_t{66} * matrix.shape.columns);
    Device device = gpu();
    Device reference = cpu();
    const auto placed = matrix.on(device);
    const std::vector<float> together = project(device, *placed, inputs);
    EXPECT_TRUE(near(together, project(reference, *matrix.on(reference), inputs), tolerance(info.type)));
    for (const size_t tokens : {1, 2, 8, 9, kTiled}) {
      const auto part = std::span(inputs).last(tokens * matrix.shape.columns);
      EXPECT_TRUE(same_bits(project(device, *placed, part), std::span(together).last(tokens * matrix.shape.rows)))
          << tokens << " tokens";
    }
  }
}

TEST_F(Products, SizesMayEndAnywhereInATile) {
  for (const WeightType type : {f16, q4_0}) {
    const int block = type_info(type).block_values;
    for (const auto& [rows, blocks] : {std::pair{1, 1}, {3, 2}, {63, 3}, {64, 4}, {65, 33}, {130, 7}}) {
      expect_exact_products({type, rows, blocks * block}, {1, 2, 8, 9, 16, 63, 64, 65, 129});
    }
  }
}

TEST_F(Products, TheLargestProductsDoNotOverflow) {
  Device device = gpu();
  for (const TypeInfo& info : kWeightTypes) {
    if (!is_quantized(info.type)) continue;
    for (const int fill : {0x00, 0x7F, 0x80, 0xFF}) {
      const TestMatrix matrix = filled_matrix(random, info, fill);
      for (const size_t tokens : {1, kTiled}) {
        std::vector<float> inputs(tokens * 256, 127);
        std::fill_n(inputs.begin(), 256, -127);
        expect_products(matrix, inputs, project(device, *matrix.on(device), inputs));
      }
    }
  }
}

// Real models have activations that half precision cannot hold, and groups of zeros.
TEST_F(Products, ActivationsMayBeHugeTinyOrZero) {
  Device device = gpu();
  for (const WeightType type : {f16, q4_1, q4_k}) {
    const TestMatrix matrix(random, {type, 5, 256});
    for (const float factor : {0x1p30F, 0x1p-30F, 0.0F}) {
      for (const size_t tokens : {1, kTiled}) {
        std::vector<float> inputs = exact_activations(random, tokens * 256, 127);
        for (float& input : inputs) input *= factor;
        std::fill_n(&inputs[64], 32, 0);
        expect_products(matrix, inputs, project(device, *matrix.on(device), inputs));
      }
    }
  }
}

TEST_F(Products, ANanInOneRowReachesThatRowAlone) {
  Device device = gpu();
  for (const WeightType type : {f16, q4_0}) {
    const auto matrix = TestMatrix(random, {type, 3, columns_for(type)}).on(device);
    for (const size_t tokens : {3, kTiled}) {
      for (const int position : {0, 13, 31}) {
        std::vector<float> inputs = random_floats(random, tokens * columns_for(type));
        inputs[columns_for(type) + position] = NAN;
        const std::vector<float> out = project(device, *matrix, inputs);
        for (size_t index = 0; index < out.size(); ++index) {
          ASSERT_EQ(std::isnan(out[index]), index / 3 == 1) << type_info(type).name << ", " << position;
        }
      }
    }
  }
}

TEST_F(Products, ProjectionsOfMixedTypesShareANormalisedInput) {
  for (const int tokens : {0, 1, 11, kTiled}) {
    EXPECT_TRUE(agree(kFloats, [&](Device& device) {
      return project_all(device, {{f32, 9, 75}, {bf16, 0, 75}, {f16, 70, 75}}, tokens);
    })) << tokens;
    EXPECT_TRUE(agree(kRounded, [&](Device& device) {
      return project_all(device, {{q4_k, 70, 256}, {f16, 7, 256}, {q6_k, 33, 256}, {q4_0, 0, 256}}, tokens);
    })) << tokens;
  }
}

TEST_F(Products, AMatrixWithNoColumnsGivesZerosOrItsBias) {
  for (const int tokens : {1, kTiled}) {
    EXPECT_TRUE(agree(0, [&](Device& device) {
      return project_all(device, {{f16, 40, 0}, {q4_0, 5, 0}, {q6_k, 9, 0}}, tokens);
    })) << tokens;
  }
}

TEST_F(Products, EmbeddingReadsBackEveryTypeExactly) {
  for (const TypeInfo& info : kWeightTypes) expect_exact_embedding({info.type, 35, columns_for(info.type)});
}

// Gemma 4's table of inputs for each layer.
TEST_F(Products, ATableMayBeVeryWideAndLackRowMinusOne) {
  EXPECT_EQ(vulkan::matrix_bytes({f16, 262144, 8960}), size_t{2} * 262144 * 8960);
  expect_exact_embedding({q4_0, 35, 8960});
  Device device = gpu();
  Buffer& out = fenced_output(device, 128);
  device.backend->embed(*TestMatrix(random, {q4_0, 3, 64}).on(device), 0, std::vector<Token>{-1, -1}, out);
  EXPECT_EQ(read_fenced(device, out, 128), std::vector<float>(128));
}

TEST_F(Products, ATableWithNoRowsEmbedsZeros) {
  Device device = gpu();
  const auto table = TestMatrix(random, {q4_0, 0, 64}).on(device);
  Buffer& out = fenced_output(device, 128);
  device.backend->embed(*table, 5, std::vector<Token>{5, 0}, out);
  device.backend->embed(*table, 5, {}, out);
  EXPECT_EQ(read_fenced(device, out, 128), std::vector<float>(128));
}

TEST_F(Products, AStreamedMatrixGivesTheSameBitsAsAResidentOne) {
  Device device = gpu();
  for (const WeightType type : {bf16, q4_0, q6_k}) {
    const TestMatrix matrix(random, {type, 70, columns_for(type)});
    const auto streamed = device.backend->make_streamed_matrix(matrix.shape, matrix.reader());
    for (const size_t tokens : {1, kTiled}) {
      const std::vector<float> inputs = random_floats(random, tokens * matrix.shape.columns);
      EXPECT_TRUE(same_bits(project(device, *streamed, inputs), project(device, *matrix.on(device), inputs)))
          << type_info(type).name;
    }
    expect_exact_embedding(matrix.shape, true);
  }
}

TEST_F(Products, FeedForwardMatchesTheCpuAndGivesTheSameBitsInAnyBatch) {
  constexpr Network kNetworks[] = {{f32, f16, bf16, 75, 77, 41},     {q4_0, q4_0, q8_0, 96, 160, 67},
                                   {q4_k, q6_k, q4_k, 256, 256, 40}, {q5_1, f16, q6_k, 64, 256, 40},
                                   {q4_0, q4_0, f16, 64, 77, 40},    {q4_0, q4_0, q4_0, 64, 0, 40}};
  for (const Network& net : kNetworks) {
    for (const Activation activation : {Activation::silu, Activation::gelu}) {
      SCOPED_TRACE(::testing::Message() << "network " << &net - kNetworks << ", GELU " << static_cast<int>(activation));
      const auto on = [&](Device device, size_t tokens) {
        random.seed(2);
        return feed(device, net, activation, tokens);
      };
      const std::vector<float> together = on(gpu(), 70);
      EXPECT_TRUE(near(together, on(cpu(), 70), std::max(tolerance(net.gate), tolerance(net.down))));
      for (const size_t tokens : {0, 1, 3}) {
        EXPECT_TRUE(same_bits(on(gpu(), tokens), std::span(together).last(tokens * net.outputs))) << tokens;
      }
    }
  }
}

TEST_F(Products, ActivationsFollowTheCpuToTheExtremes) {
  const std::vector<float> gates = {0, 0.5F, -3, 12, -12, 40, -40, 100, -100, 1e4F, -1e4F, 1e15F, -1e15F};
  const float unit = 1;
  TestMatrix one(random, {f32, 1, 1});
  std::memcpy(one.bytes.data(), &unit, sizeof unit);
  for (const Activation activation : kActivations) {
    const auto on = [&](Device device) {
      const auto matrix = one.on(device);
      Buffer& out = device.output(gates.size());
      device.backend->feed_forward({&device.buffer(gates), static_cast<int>(gates.size())},
                                   {{matrix.get()}, {matrix.get()}, matrix.get(), activation}, out);
      return device.read(out, gates.size());
    };
    const std::vector<float> actual = on(gpu());
    const std::vector<float> expected = on(cpu());
    for (size_t row = 0; row < gates.size(); ++row) {
      EXPECT_NEAR(actual[row], expected[row], 1e-5F * (1 + std::abs(expected[row]))) << gates[row];
    }
  }
}

TEST_F(Products, EveryActivationServesWithOrWithoutAnUpMatrix) {
  const TestMatrix first(random, {f32, 77, 40});
  const TestMatrix second(random, {f32, 77, 40});
  const TestMatrix down(random, {f32, 41, 77});
  for (const Activation activation : kActivations) {
    for (const bool has_up : {true, false}) {
      EXPECT_TRUE(
          agree(kFloats,
                [&](Device& device) {
                  const std::unique_ptr<Matrix> placed[] = {first.on(device), second.on(device), down.on(device)};
                  const Buffer& bias = device.buffer(random_floats(random, 77, 5));
                  Buffer& out = fenced_output(device, size_t{3} * 41);
                  device.backend->feed_forward({&device.buffer(random_floats(random, size_t{3} * 40)), 3},
                                               {{placed[0].get(), &bias},
                                                has_up ? Linear{placed[1].get(), &bias} : Linear{},
                                                placed[2].get(),
                                                activation},
                                               out);
                  return read_fenced(device, out, size_t{3} * 41);
                }))
          << "activation " << static_cast<int>(activation) << ", up " << has_up;
    }
  }
}

TEST_F(Products, ExpertsMayHaveBiasesAndARouterItsOwnNormAndScales) {
  constexpr int kHeld = 4;
  const TestMatrix router(random, {f32, kExperts, 40});
  const TestMatrix gate(random, {f32, 21, 40, kHeld});
  const TestMatrix up(random, {f32, 21, 40, kHeld});
  const TestMatrix down(random, {f32, 40, 21, kHeld});
  const std::vector<float> inputs = random_floats(random, size_t{40} * kTiledMixture);
  const auto mix = [&](Device device, size_t tokens, bool normalized) {
    random.seed(4);
    const auto vector = [&](int floats, float mean) {
      return &device.buffer(random_floats(random, floats, 0.5F, mean));
    };
    const std::unique_ptr<Matrix> placed[] = {router.on(device), gate.on(device), up.on(device), down.on(device)};
    const Input input{&device.buffer(std::span(inputs).last(40 * tokens)), static_cast<int>(tokens), vector(40, 1),
                      1e-5F};
    const Routing routing{placed[0].get(),     kUsed, normalized,         2, vector(40, 1),
                          vector(kExperts, 0), 0.3F,  vector(kExperts, 1)};
    const FeedForward experts{{placed[1].get(), vector(kHeld * 21, 0)},
                              {placed[2].get(), vector(kHeld * 21, 0)},
                              placed[3].get(),
                              Activation::clamped_silu,
                              vector(kHeld * 40, 0)};
    Buffer& out = fenced_output(device, 40 * tokens);
    device.backend->mix_experts(input, routing, experts, out);
    return read_fenced(device, out, 40 * tokens);
  };
  for (const bool normalized : {true, false}) {
    const std::vector<float> together = mix(gpu(), kTiledMixture, normalized);
    EXPECT_TRUE(near(together, mix(cpu(), kTiledMixture, normalized), kFloats));
    for (const size_t tokens : {1, 5}) {
      EXPECT_TRUE(same_bits(mix(gpu(), tokens, normalized), std::span(together).last(40 * tokens))) << tokens;
    }
  }
}

TEST_F(Products, ExpertsMatchTheCpu) {
  expect_mixtures(Mixture(random, f16, f16, f16), kFloats, {0, 1, 3, kTiledMixture});
  Mixture mixture(random, q4_k, q4_0, q8_0);
  mixture.norm = random_floats(random, kWidth, 0.1F);
  mixture.activation = Activation::gelu;
  expect_mixtures(mixture, kRounded, {1, 3, kTiledMixture});
}

TEST_F(Products, ExpertsThatAnotherDeviceHoldsAddNothing) {
  Mixture mixture(random, f16, f16, f16);
  for (const auto& [first, count] : {std::pair{0, 2}, {2, 3}, {6, 1}, {7, 0}}) {
    SCOPED_TRACE(first);
    mixture.first_held = first;
    mixture.held = count;
    expect_mixtures(mixture, kFloats, {1, 12, kTiledMixture});
  }
}

TEST_F(Products, ExpertsMayBeHundreds) {
  for (const auto& [experts, used] : {std::pair{1, 1}, {8, 8}, {128, 8}, {257, 10}, {512, 10}}) {
    const TestMatrix router(random, {f32, experts, 16});
    const TestMatrix stack(random, {f16, 16, 16, experts});
    for (const int tokens : {1, 5, 70}) {
      EXPECT_TRUE(agree(kFloats,
                        [&, chosen = used](Device& device) {
                          const std::unique_ptr<Matrix> placed[] = {router.on(device), stack.on(device)};
                          const Matrix* each = placed[1].get();
                          const size_t floats = size_t{16} * tokens;
                          Buffer& out = fenced_output(device, floats);
                          device.backend->mix_experts({&device.buffer(random_floats(random, floats)), tokens},
                                                      {placed[0].get(), chosen, tokens == 5}, {{each}, {each}, each},
                                                      out);
                          return read_fenced(device, out, floats);
                        }))
          << used << " of " << experts << ", " << tokens << " tokens";
    }
  }
}

TEST_F(Products, TheLowerExpertWinsATie) {
  Mixture mixture(random, f16, f16, f16);
  // Two rows of the router take turns, so that three or four experts tie for the top.
  std::vector<std::byte>& router = mixture.router.bytes;
  for (size_t index = 2 * row_bytes(f32, kWidth); index < router.size(); ++index) {
    router[index] = router[index - 2 * row_bytes(f32, kWidth)];
  }
  expect_mixtures(mixture, kFloats, {1, 12, kTiledMixture});
}

// The tied experts lie in different subgroups, and some in one thread.
TEST_F(Products, TiesAmongHundredsOfExpertsGoToTheLower) {
  TestMatrix router(random, {f32, 257, 16});
  for (size_t index = 8 * row_bytes(f32, 16); index < router.bytes.size(); ++index) {
    router.bytes[index] = router.bytes[index - 8 * row_bytes(f32, 16)];
  }
  const TestMatrix stack(random, {f32, 16, 16, 257});
  EXPECT_TRUE(agree(kFloats, [&](Device& device) {
    const std::unique_ptr<Matrix> placed[] = {router.on(device), stack.on(device)};
    const Matrix* each = placed[1].get();
    Buffer& out = fenced_output(device, 48);
    device.backend->mix_experts({&device.buffer(random_floats(random, 48)), 3}, {placed[0].get(), 10, false},
                                {{each}, {each}, each}, out);
    return read_fenced(device, out, 48);
  }));
}

TEST_F(Products, ExpertsGiveARowTheSameBitsInAnyBatch) {
  Device device = gpu();
  for (const Mixture& mixture : {Mixture(random, q4_k, q4_0, q8_0), Mixture(random, f16, f16, f16)}) {
    // Enough rows that some expert gets more than a tile of them.
    const std::vector<float> inputs = random_floats(random, size_t{160} * kWidth, 0.1F);
    const std::vector<float> together = mixture.mix(device, inputs);
    for (const size_t tokens : {1, 2, 8, 9}) {
      EXPECT_TRUE(same_bits(mixture.mix(device, std::span(inputs).last(tokens * kWidth)),
                            std::span(together).last(tokens * kOutputs)))
          << tokens << " tokens";
    }
  }
}

TEST_F(Products, ANanInOneRowOfAMixtureReachesThatRowAlone) {
  Device device = gpu();
  std::vector<float> inputs = random_floats(random, size_t{2} * kWidth, 0.1F);
  inputs[5] = NAN;
  const std::vector<float> out = Mixture(random, q4_k, q4_0, q8_0).mix(device, inputs);
  EXPECT_TRUE(std::isnan(out.front()));
  EXPECT_TRUE(std::isfinite(out.back()));
}

TEST_F(Products, AMatrixMayGoBeforeItsProductIsRead) {
  EXPECT_TRUE(agree(kFloats, [&](Device& device) {
    Buffer& out = device.output(40);
    const Buffer& input = device.buffer(random_floats(random, 75));
    {
      const auto matrix = TestMatrix(random, {f16, 40, 75}).on(device);
      const Projection projection[] = {{{matrix.get()}, &out}};
      device.backend->project({&input, 1}, projection);
    }
    const auto successor = TestMatrix(random, {f16, 40, 75}).on(device);
    return device.read(out, 40);
  }));
}

using NarrowProducts = Narrow<Products>;

TEST_F(NarrowProducts, EveryQuantizedTypeDoesWithoutIntegerDotProducts) {
  for (const TypeInfo& info : kWeightTypes) {
    if (is_quantized(info.type)) expect_exact_products({info.type, 67, columns_for(info.type)}, {1, kTiled});
  }
}

TEST_F(NarrowProducts, AMatrixMayExceedABindingAndABuffer) {
  for (const MatrixShape& shape : {MatrixShape{f16, 2101, 259}, {q4_0, 4001, 256}, {q6_k, 1301, 256}}) {
    ASSERT_GT(vulkan::matrix_bytes(shape), kNarrowBinding);
    expect_exact_products(shape, {1, kTiled});
    expect_exact_embedding(shape);
  }
}

TEST_F(NarrowProducts, AnOutputMayExceedABinding) {
  // With a bias, and more tiles each way than a dispatch has groups.
  EXPECT_TRUE(agree(kRounded, [&](Device& device) { return project_all(device, {{q4_0, 9001, 64}}, kTiled); }));
  EXPECT_TRUE(agree(kRounded, [&](Device& device) { return project_all(device, {{q4_0, 201, 32}}, 500); }));
  EXPECT_TRUE(agree(kRounded, [&](Device& device) { return project_all(device, {{q4_0, 9001, 32}}, 11); }));
}

TEST_F(NarrowProducts, AFeedForwardMayExceedABinding) {
  for (const size_t tokens : {1, kTiled}) {
    EXPECT_TRUE(agree(kRounded, [&](Device& device) {
      return feed(device, {q4_0, f16, q4_0, 256, 2080, 256}, Activation::silu, tokens);
    })) << tokens;
  }
}

TEST_F(NarrowProducts, AStackMayExceedABinding) {
  Mixture mixture(random, f16, f16, f16);
  ASSERT_GT(vulkan::matrix_bytes(mixture.gate.shape), kNarrowBinding);
  expect_mixtures(mixture, kFloats, {1, kTiledMixture});
  mixture.first_held = 1;
  mixture.held = 6;
  expect_mixtures(mixture, kFloats, {3});
}

}  // namespace
}  // namespace caravan::testing
