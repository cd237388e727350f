#include "runtime/placement.h"

#include <gmock/gmock.h>

#include <random>

#include "runtime/shares.h"

namespace caravan {
namespace {

using ::testing::ElementsAre;

constexpr uint64_t kGiB = uint64_t{1} << 30;

TensorTable tensors_of(const ModelSpec& spec, WeightType type) {
  TensorTable tensors;
  for (const TensorSpec& tensor : tensor_specs(spec)) {
    tensors[tensor.name] = {tensor.is_matrix() ? type : WeightType::f32, shape_of(spec, tensor)};
  }
  return tensors;
}

Node node(double gigabytes_per_second, double gibibytes, double milliseconds = 0.2) {
  const double speed = gigabytes_per_second * 1e9;
  return {{"", "", 4, static_cast<uint64_t>(gibibytes * kGiB), speed, 10 * speed}, {milliseconds / 1e3, 117e6}, speed};
}

class Placing : public ::testing::Test {
 protected:
  std::optional<Placement> on(const std::vector<Node>& nodes, std::optional<Split> split = {}) const {
    return place({spec, tensors}, nodes, split, 2048, 512);
  }

  const ModelSpec spec{"llama",     4096, 128256, 8192, 1e-5F, false, std::vector<LayerSpec>(32, {32, 8, 128, 14336}),
                       {{128, 5e5}}};
  const TensorTable tensors = tensors_of(spec, WeightType::q4_0);
};

TEST_F(Placing, ANearWorkerTakesAShareByItsSpeed) {
  const Placement placement = on({node(10, 8), node(5, 8)}).value();
  EXPECT_EQ(placement.split, Split::tensor);
  EXPECT_NEAR(static_cast<double>(placement.weight_bytes[0]) / static_cast<double>(placement.weight_bytes[1]), 2, 0.1);
}

TEST_F(Placing, AFarWorkerIsUsedOnlyForItsMemoryAndThenInAPipeline) {
  EXPECT_EQ(on({node(20, 8), node(20, 8, 5)})->split, Split::none);
  EXPECT_EQ(on({node(20, 3), node(20, 3, 5)})->split, Split::pipeline);
  EXPECT_THAT(on({node(10, 8), node(10, 8, 5), node(10, 8)})->nodes, ElementsAre(0, 2));
  EXPECT_THAT(on({node(10, 8), node(10, 8, 5), node(10, 8)}, Split::tensor)->nodes, ElementsAre(0, 1, 2));
}

TEST_F(Placing, AFastDeviceHoldsNoMoreThanItsMemory) {
  for (const Split split : {Split::tensor, Split::pipeline}) {
    const std::vector<Node> nodes = {node(5, 8), node(50, 1)};
    const Placement placement = with_longest_context({spec, tensors}, nodes, on(nodes, split).value(), 8192);
    EXPECT_LE(placement.bytes[1], kGiB);
    EXPECT_GT(placement.bytes[1], kGiB * 3 / 4);
    EXPECT_FALSE(on({node(5, 2), node(50, 2)}, split));
  }
}

Node gpu_node(double gigabytes_per_second, double gibibytes, double host_gibibytes, bool shares_memory = false) {
  Node lender = node(gigabytes_per_second, host_gibibytes);
  lender.facts.gpu = {static_cast<uint64_t>(gibibytes * kGiB), shares_memory, 4 * kGiB - 1, 4 * kGiB - 1, 65535};
  return lender;
}

TEST_F(Placing, AGpuHoldsWhatItsOwnMemoryAllowsAndLittleOfTheMachines) {
  for (const Split split : {Split::tensor, Split::pipeline}) {
    const Placement placement = on({node(10, 8), gpu_node(300, 2, 1)}, split).value();
    EXPECT_LE(placement.gpu_bytes[1], 2 * kGiB);
    EXPECT_GT(placement.gpu_bytes[1], 3 * kGiB / 2);
    EXPECT_LT(placement.bytes[1], kGiB / 2);
    EXPECT_EQ(placement.gpu_bytes[0], 0U);
  }
}

TEST_F(Placing, AGpuThatSharesMemoryCountsOnceAgainstTheMachine) {
  const Placement placement = on({node(10, 8), gpu_node(300, 16, 2, true)}, Split::pipeline).value();
  EXPECT_LE(placement.bytes[1], 2 * kGiB);
  EXPECT_GT(placement.bytes[1], placement.gpu_bytes[1]);
  EXPECT_GT(placement.gpu_bytes[1], 5 * kGiB / 4);
}

TEST_F(Placing, EveryExchangeWaitsForAGpuToHandItsSumOver) {
  std::vector<Node> nodes = {node(10, 8), gpu_node(10, 8, 8)};
  const double at_once = on(nodes, Split::tensor)->decode_seconds;
  nodes[1].facts.gpu->round_trip_seconds = 1e-3;
  EXPECT_NEAR(on(nodes, Split::tensor)->decode_seconds - at_once, 65e-3, 1e-6);
}

TEST_F(Placing, ASpareCpuStandsInForASmallGpu) {
  std::vector<Node> nodes = {node(10, 1), gpu_node(300, 1, 64), gpu_node(300, 1, 64)};
  nodes[2].facts.gpu->spare_cpu = {"cpu", 20e9, 200e9};
  const std::vector<std::vector<Node>> ways = ways_to_lend(nodes);
  ASSERT_EQ(ways.size(), 2U);
  EXPECT_FALSE(on(ways[0]));
  EXPECT_TRUE(on(ways[1]));
  EXPECT_TRUE(ways[1][1].facts.gpu);
  EXPECT_THAT(ways[1][2].facts.device, ::testing::StartsWith("cpu in place of"));
}

TEST(Shares, AnyWeightsCoverEveryAxisOnceAndCutNoBlock) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    LayerSpec layer{8, 2, 64 << random() % 2, 256 * static_cast<int>(1 + random() % 9)};
    if (round % 2 == 0) layer.experts = {static_cast<int>(2 + random() % 20), 2};
    const ModelSpec spec{
        "llama", 256, static_cast<int>(1 + random() % 50000), 64, 1e-5F, false, std::vector(9, layer), {{64, 1e4}}};
    std::vector<double> weights(1 + random() % 9);
    for (double& weight : weights) weight = static_cast<double>(1 + random() % 30);

    int heads = 0;
    int tokens = 0;
    int64_t channels = 0;
    for (const Slice& slice : tensor_slices(spec, tensors_of(spec, WeightType::q4_k), weights)) {
      const LayerSlice& part = slice.part(8);
      EXPECT_EQ(std::exchange(heads, part.heads.end), part.heads.begin);
      EXPECT_EQ(std::exchange(tokens, slice.vocabulary.end), slice.vocabulary.begin);
      EXPECT_EQ(part.heads.end * layer.head_size % 256 + part.channels.end % 256, 0);
      channels += int64_t{part.channels.size()} * (layer.experts.count == 0 ? 1 : part.experts.size());
    }
    EXPECT_EQ(std::tuple(heads, tokens, channels),
              std::tuple(8, spec.vocabulary, layer.channels * std::max(1, layer.experts.count)));

    int layers = 0;
    for (const Slice& slice : pipeline_slices(spec, weights, 2.5)) {
      EXPECT_EQ(std::exchange(layers, slice.layers.end), slice.layers.begin);
      EXPECT_GE(slice.layers.size(), 1);
    }
    EXPECT_EQ(layers, 9);
  }
}

}  // namespace
}  // namespace caravan
