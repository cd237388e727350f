#include <gtest/gtest.h>

#include <bit>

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

}  // namespace
}  // namespace caravan::testing
