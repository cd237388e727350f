#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <bit>

#include "base/error.h"
#include "quant/coders.h"
#include "support/random_weights.h"

namespace caravan::testing {
namespace {

using enum WeightType;
using quant::Coders;

struct Encoding {
  WeightType type;
  Coders::Encoder Coders::*encoder;
  float steps;  // between the largest magnitude and zero, when the values have both signs
};

constexpr Encoding kEncodings[] = {
    {q8_0, &Coders::to_q8_0, 127},  {q4_0, &Coders::to_q4_0, 8},    {q5_0, &Coders::to_q5_0, 16},
    {q5_1, &Coders::to_q5_1, 15.5}, {q4_k, &Coders::to_q4_k, 7.5F}, {q5_k, &Coders::to_q5_k, 15.5},
    {q6_k, &Coders::to_q6_k, 32},
};

std::vector<std::byte> encoded(WeightType type, std::span<const float> values, const float* importance = nullptr) {
  std::vector<std::byte> bytes(row_bytes(type, std::ssize(values)));
  encode(type, values, bytes.data(), importance);
  return bytes;
}

std::vector<float> round_trip(WeightType type, const std::vector<float>& values, const float* importance = nullptr) {
  std::vector<float> decoded(values.size());
  decode(type, encoded(type, values, importance).data(), decoded);
  return decoded;
}

float largest_magnitude(std::span<const float> values) {
  return largest_difference(values, std::vector<float>(values.size()));
}

// Runs of 32 that are zero, constant, one-sided, spiked or plain, at any scale from subnormal to the largest allowed.
std::vector<float> awkward_floats(uint32_t seed, size_t count) {
  std::mt19937 random(seed);
  const float scale = std::ldexp(1.0F, random() % 2 == 0 ? 15 - random() % 160 : 15 - random() % 30);
  std::vector<float> values;
  while (values.size() < count) {
    const float mean = random() % 3 == 0 ? random_floats(random, 1)[0] : 0;
    std::vector<float> run = random_floats(random, 32, std::array{0.0F, 1e-6F, 0.01F, 1.0F}[random() % 4], mean);
    if (random() % 4 == 0) run[random() % 32] = random() % 2 == 0 ? 2 : -2;
    for (const float value : run) values.push_back(std::clamp(value * scale, -65504.0F, 65504.0F));
  }
  return values;
}

// About one value in 32 matters far more than the rest.
std::vector<float> sparse_importance(uint32_t seed, size_t count) {
  std::mt19937 random(seed);
  std::vector<float> importance(count);
  for (float& weight : importance) weight = random() % 32 == 0 ? 1000 : 1;
  return importance;
}

TEST(Encode, ImportantValuesComeCloser) {
  std::mt19937 random(1);
  const std::vector<float> values = random_floats(random, 65536);
  const std::vector<float> importance = sparse_importance(2, values.size());
  for (const WeightType type : {q4_0, q5_0, q5_1, q4_k, q5_k, q6_k}) {
    const auto error = [&](const std::vector<float>& decoded) {
      double sum = 0;
      for (size_t i = 0; i < values.size(); ++i) sum += importance[i] * std::pow(values[i] - decoded[i], 2);
      return sum;
    };
    EXPECT_LT(error(round_trip(type, values, importance.data())), 0.6 * error(round_trip(type, values)))
        << type_info(type).name;
  }
}

TEST(Encode, ErrorIsBelowThatOfPlainRounding) {
  std::mt19937 random(1);
  for (const auto& [type, encoder, steps] : kEncodings) {
    for (const float deviation : {0.01F, 1.0F, 3000.0F}) {
      const std::vector<float> values = random_floats(random, 16384, deviation);
      const std::vector<float> decoded = round_trip(type, values);
      double squares = 0;
      for (size_t i = 0; i < values.size(); ++i) squares += std::pow(values[i] - decoded[i], 2);
      const double step = largest_magnitude(values) / steps;
      EXPECT_LT(squares / values.size(), step * step / 12) << type_info(type).name << " at " << deviation;
    }
  }
}

RC_GTEST_PROP(Encode, AwkwardBlocksStayWithinAFewSteps, (uint32_t seed)) {
  const std::vector<float> values = awkward_floats(seed, 256);
  for (const auto& [type, encoder, steps] : kEncodings) {
    // The constant is what the smallest half-precision unit can miss.
    const float bound = 2 * largest_magnitude(values) / steps + 4e-6F;
    RC_ASSERT(largest_difference(round_trip(type, values), values) <= bound);
    RC_ASSERT(largest_difference(round_trip(type, values, sparse_importance(seed, 256).data()), values) <= 2 * bound);
  }
}

RC_GTEST_PROP(Encode, BytesDependOnNeitherInstructionSetNorNeighbours, (uint32_t seed)) {
  const std::vector<float> values = awkward_floats(seed, size_t{256} * (1 + seed % 11));
  const std::vector<float> importance = sparse_importance(seed, values.size());
  for (const auto& [type, encoder, steps] : kEncodings) {
    const TypeInfo& info = type_info(type);
    std::vector<std::byte> singly(row_bytes(type, std::ssize(values)));
    for (size_t block = 0; block * info.block_values < values.size(); ++block) {
      (quant::baseline_kernels.*encoder)(&values[block * info.block_values], &importance[block * info.block_values],
                                         info.block_values, &singly[block * info.block_bytes]);
    }
    RC_ASSERT(singly == encoded(type, values, importance.data()));
  }
}

TEST(Encode, ZerosStayZero) {
  const std::vector<float> zeros(256);
  for (const Encoding& encoding : kEncodings) EXPECT_EQ(round_trip(encoding.type, zeros), zeros);
}

TEST(Encode, VectorsOfHalvesMatchSingleOnes) {
  std::mt19937 random(1);
  std::vector<uint16_t> halves(65536 + 3);
  std::vector<float> values(halves.size());
  for (const Coders* coders : {&quant::baseline_kernels, &quant::coders()}) {
    const auto check = [&](Coders::Decoder decoder, Coders::Encoder encoder, auto widen, auto narrow) {
      auto* bytes = reinterpret_cast<std::byte*>(halves.data());
      for (size_t i = 0; i < halves.size(); ++i) halves[i] = i;
      decoder(bytes, values.size(), values.data());
      for (size_t i = 0; i < halves.size(); ++i) {
        ASSERT_EQ(std::bit_cast<uint32_t>(values[i]), std::bit_cast<uint32_t>(widen(i)));
        values[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(values[i]) ^ uint32_t(random() % 32) << 11);
      }
      encoder(values.data(), nullptr, values.size(), bytes);
      for (size_t i = 0; i < halves.size(); ++i) ASSERT_EQ(halves[i], narrow(values[i]));
    };
    check(coders->from_f16, coders->to_f16, f16_to_float, float_to_f16);
    check(coders->from_bf16, coders->to_bf16, bf16_to_float, float_to_bf16);
  }
}

TEST(Encode, KnowsWhatEachTypeCanHold) {
  for (size_t place = 0; place < 37; ++place) {
    const auto holds = [&](WeightType type, float value) {
      std::vector<float> values(37);
      values[place] = value;
      return can_hold(type, values);
    };
    EXPECT_TRUE(holds(q4_k, -65519) && holds(f16, 65519) && holds(bf16, 1e38F) && holds(f32, 3.4e38F));
    EXPECT_FALSE(holds(q4_k, -65520) || holds(f16, 65520) || holds(bf16, 3.4e38F) || holds(f32, INFINITY));
    EXPECT_FALSE(holds(q8_0, NAN) || holds(f32, NAN));
  }
}

TEST(Encode, RefusesTypesThatItCannotWrite) { EXPECT_THROW(round_trip(q2_k, std::vector<float>(256)), Error); }

}  // namespace
}  // namespace caravan::testing
