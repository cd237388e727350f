#include <gtest/gtest.h>

#include <bit>

#include "base/error.h"
#include "support/random_weights.h"

namespace caravan::testing {
namespace {

TEST(Half, KnownValues) {
  EXPECT_EQ(f16_to_float(0x3C00), 1.0F);
  EXPECT_EQ(f16_to_float(0xC000), -2.0F);
  EXPECT_EQ(f16_to_float(0x7BFF), 65504.0F);
  EXPECT_EQ(f16_to_float(0x0001), 0x1p-24F);
  EXPECT_EQ(f16_to_float(0x7C00), INFINITY);
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(NAN))));
  EXPECT_EQ(float_to_f16(65519.0F), 0x7BFF);
  EXPECT_EQ(float_to_f16(65520.0F), 0x7C00);
  EXPECT_EQ(float_to_bf16(1.00390625F), 0x3F80);
  EXPECT_EQ(float_to_bf16(1.01171875F), 0x3F82);
}

TEST(Half, EveryValueRoundTripsAndTiesGoToEven) {
  for (uint16_t half = 0; half < 0x7BFF; ++half) {
    const float value = f16_to_float(half);
    const float middle = (value + f16_to_float(half + 1)) / 2;
    ASSERT_EQ(float_to_f16(-value), half | 0x8000);
    ASSERT_EQ(float_to_f16(middle), half + half % 2);
    ASSERT_EQ(float_to_f16(std::nextafter(middle, 0.0F)), half);
    ASSERT_EQ(float_to_f16(std::nextafter(middle, INFINITY)), half + 1);
  }
}

std::vector<float> round_trip(WeightType type, const std::vector<float>& values) {
  std::vector<std::byte> bytes(row_bytes(type, static_cast<int64_t>(values.size())));
  encode(type, values, bytes.data());
  std::vector<float> decoded(values.size());
  decode(type, bytes.data(), decoded);
  return decoded;
}

TEST(Encode, ErrorStaysWithinTheTypesStep) {
  std::mt19937 random(1);
  // Q4_0's levels are lopsided, so a value opposite the largest may be a whole step off.
  for (const auto& [type, share] : {std::pair{WeightType::q8_0, 0.51F / 127}, {WeightType::q4_0, 1.01F / 8}}) {
    for (int trial = 0; trial < 500; ++trial) {
      const std::vector<float> values = random_floats(random, 32, std::ldexp(1.0F, trial % 12 - 6));
      const float largest = std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
      ASSERT_LE(largest_difference(round_trip(type, values), values), largest * share) << type_info(type).name;
    }
  }
}

TEST(Encode, ZerosStayZeroAndNanIsNotHidden) {
  for (const WeightType type : {WeightType::q8_0, WeightType::q4_0}) {
    std::vector<float> values(32);
    EXPECT_EQ(round_trip(type, values), values);
    values[5] = NAN;
    EXPECT_TRUE(std::isnan(round_trip(type, values)[5]));
  }
}

TEST(Encode, RefusesTypesThatItCannotWrite) {
  EXPECT_THROW(round_trip(WeightType::q2_k, std::vector<float>(256)), Error);
}

}  // namespace
}  // namespace caravan::testing
