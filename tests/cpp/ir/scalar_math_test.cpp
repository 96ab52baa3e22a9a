#include "ir/scalar_math.h"

#include <gtest/gtest.h>

#include <limits>

namespace tensorweld::math {
namespace {

constexpr int32_t kLowest = std::numeric_limits<int32_t>::min();

TEST(ScalarMath, IntegersWrap) {
  EXPECT_EQ(sub(kLowest, 1), std::numeric_limits<int32_t>::max());
  EXPECT_EQ(mul<int8_t>(100, 3), 44);
  EXPECT_EQ(neg(kLowest), kLowest);
  EXPECT_EQ(abs(kLowest), kLowest);
  EXPECT_EQ(div(kLowest, -1), kLowest);
  EXPECT_EQ(div_floor(kLowest, -1), kLowest);
  EXPECT_EQ(rem(kLowest, -1), 0);
  EXPECT_EQ(div<uint8_t>(7, 255), 0);
}

TEST(ScalarMath, IntegerDivisionByZeroGivesZero) {
  for (const auto divide : {div<int>, div_floor<int>, rem<int>, mod_floor<int>}) EXPECT_EQ(divide(-7, 0), 0);
}

TEST(ScalarMath, DivisionTruncatesOrFloors) {
  EXPECT_EQ(div(-7, 2), -3);
  EXPECT_EQ(rem(-7, 2), -1);
  EXPECT_EQ(div_floor(-7, 2), -4);
  EXPECT_EQ(mod_floor(-7, 2), 1);
  EXPECT_EQ(mod_floor(7.5, -2.0), -0.5);
  EXPECT_EQ(div_floor(7.5, -2.0), -4);
  EXPECT_EQ(div_floor(1.0, 0.1), 9);
  EXPECT_EQ(div_floor(1.0, 0.0), INFINITY);
}

TEST(ScalarMath, IntegerPowers) {
  EXPECT_EQ(pow<int64_t>(-3, 39), -4052555153018976267);
  EXPECT_EQ(pow(0, 0), 1);
  EXPECT_EQ(pow(2, -1), 0);
  EXPECT_EQ(pow(-1, -3), -1);
  EXPECT_EQ(pow<int8_t>(-1, -2), 1);
}

TEST(ScalarMath, ExtremesPropagateNan) {
  for (const auto extreme : {minimum<float>, maximum<float>}) {
    EXPECT_TRUE(std::isnan(extreme(NAN, 1)));
    EXPECT_TRUE(std::isnan(extreme(1, NAN)));
  }
  EXPECT_EQ(minimum(1, 2), 1);
  EXPECT_EQ(maximum(1, 2), 2);
}

TEST(ScalarMath, Activations) {
  EXPECT_NEAR(gelu(1.0), 0.8413447460685429, 1e-15);
  EXPECT_NEAR(gelu_tanh(1.0), 0.8411919906082768, 1e-15);
  EXPECT_NEAR(silu(1.0), 0.7310585786300049, 1e-15);
  EXPECT_EQ(gelu_tanh(-1e30F), 0);
  EXPECT_EQ(sigmoid(-200.0F), 0);
}

TEST(ScalarMath, RoundsHalvesToEvenAndNegatesBoolsLogically) {
  EXPECT_EQ(round_even(2.5F), 2);
  EXPECT_EQ(round_even(-3.5F), -4);
  EXPECT_FALSE(bit_not(true));
  EXPECT_EQ(bit_not<uint8_t>(1), 254);
}

}  // namespace
}  // namespace tensorweld::math
