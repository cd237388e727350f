#include "model/mixes.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace caravan {
namespace {

using enum WeightType;

// One layer of eight, which gets no extra bits for its place.
WeightType type_in(Mix mix, const std::string& name, std::vector<int64_t> shape, bool tied = false) {
  ModelSpec spec;
  spec.layers.resize(8);
  spec.tied_output = tied;
  return in_mix(spec, {{name, {bf16, std::move(shape)}}}, mix).at(name).type;
}

TEST(Mixes, NamesGoBothWays) {
  for (const Mix mix : {Mix::q8_0, Mix::q6_k, Mix::q5_k_m, Mix::q4_k_m, Mix::q4_0, Mix::f16, Mix::bf16}) {
    EXPECT_EQ(mix_named(name_of(mix)), mix);
  }
  EXPECT_EQ(mix_named("Q4_K_M"), Mix::q4_k_m);
  EXPECT_EQ(mix_named("q4_k"), std::nullopt);
}

TEST(Mixes, TypesFollowNamesAndShapes) {
  EXPECT_EQ(type_in(Mix::q4_0, "blk.1.attn_norm.weight", {256}), f32);
  EXPECT_EQ(type_in(Mix::f16, "blk.1.ffn_gate_inp.weight", {8, 256}), f32);
  EXPECT_EQ(type_in(Mix::q4_k_m, "blk.1.ffn_up_exps.weight", {4, 8, 256}), q4_k);
  EXPECT_EQ(type_in(Mix::q4_0, "token_embd.weight", {8, 256}), q4_0);
  EXPECT_EQ(type_in(Mix::q4_0, "token_embd.weight", {8, 256}, true), q6_k);
  EXPECT_EQ(type_in(Mix::q4_0, "blk.1.attn_v.weight", {8, 256}), q4_k);
  EXPECT_EQ(type_in(Mix::q4_0, "blk.1.attn_v.weight", {8, 96}), q4_0);
  EXPECT_EQ(type_in(Mix::q4_0, "output.weight", {8, 96}), q8_0);
  EXPECT_EQ(type_in(Mix::q4_k_m, "blk.1.attn_q.weight", {8, 96}), q5_0);
  EXPECT_EQ(type_in(Mix::q5_k_m, "blk.1.attn_q.weight", {8, 96}), q5_1);
  EXPECT_EQ(type_in(Mix::q8_0, "blk.1.attn_q.weight", {8, 100}), bf16);
  EXPECT_EQ(type_in(Mix::q5_k_m, "blk.7.attn_qkv.weight", {8, 256}), q6_k);
}

TEST(Mixes, FourBitsMediumSpendsNoMoreThanSixBitsInTheFavouredLayers) {
  for (int layers = 1; layers <= 100; ++layers) {
    ModelSpec spec;
    spec.layers.resize(layers);
    TensorTable stored;
    for (int layer = 0; layer < layers; ++layer) {
      stored[fmt::format("blk.{}.attn_v.weight", layer)] = {bf16, {256, 1024}};
      stored[fmt::format("blk.{}.ffn_down.weight", layer)] = {bf16, {1024, 3584}};
    }
    // q5_k_m shows which layers are favoured.
    size_t allowed = 0;
    for (const auto& [name, info] : in_mix(spec, stored, Mix::q5_k_m)) {
      allowed += TensorInfo{info.type == q6_k ? q6_k : q4_k, info.shape}.bytes();
    }
    size_t spent = 0;
    int left_at_four_bits = 0;
    for (const auto& [name, info] : in_mix(spec, stored, Mix::q4_k_m)) {
      spent += info.bytes();
      left_at_four_bits += info.type == q4_k ? 1 : 0;
    }
    EXPECT_LE(spent, allowed) << layers;
    EXPECT_LE(left_at_four_bits, 3) << layers;
  }
}

}  // namespace
}  // namespace caravan
