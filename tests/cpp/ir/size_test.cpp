#include "ir/size.h"

#include <gtest/gtest.h>

#include <random>

#include "tensorweld/error.h"

namespace tensorweld {
namespace {

const Size kBatch = Size::symbol("batch", 1, 64, 8);
const Size kLength = Size::symbol("length", 1, Size::kUnbounded, 128);

TEST(Size, EqualExpressionsCompareEqual) {
  EXPECT_EQ((kBatch + 1) * (kBatch - 1), kBatch * kBatch - 1);
  EXPECT_EQ(floor_div(kBatch * kLength * 768, kLength * 12), kBatch * 64);
  EXPECT_EQ(exact_div((kLength + 1) * kBatch * 3, kLength + 1), kBatch * 3);
  EXPECT_EQ(min(kLength, INT64_MAX), kLength);
  EXPECT_NE(kBatch, kLength);
}

TEST(Size, UndoesTheIndexArithmeticOfAReshape) {
  const Size row = Size::symbol("row", 0, 1 << 20);
  EXPECT_EQ(floor_div(row, kLength) * kLength + floor_mod(row, kLength), row);
  EXPECT_EQ(floor_div(row, 49) * 49 + floor_mod(floor_div(row, 7), 7) * 7 + floor_mod(row, 7), row);
}

TEST(Size, KeepsAVectorsLaneOutOfDivisions) {
  const Size vector = Size::symbol("vector", 0, 999);
  const Size lane = Size::symbol("lane", 0, 7);
  EXPECT_EQ(floor_div(vector * 8 + lane, 64), floor_div(vector, 8));
  EXPECT_EQ(floor_mod(vector * 8 + lane, 64), floor_mod(vector, 8) * 8 + lane);
}

TEST(Size, RefusesOverflow) { EXPECT_THROW(Size(int64_t{1} << 40) * (int64_t{1} << 40), Error); }

TEST(Size, SimplificationKeepsValuesAndBounds) {
  std::mt19937 random(1);
  const auto pick = [&](int low, int high) { return int64_t{std::uniform_int_distribution(low, high)(random)}; };
  for (int trial = 0; trial < 3000; ++trial) {
    const Bindings bindings = {{"a", pick(0, 7)}, {"b", pick(-5, 40)}, {"c", pick(1, 6)}};
    std::vector<std::pair<Size, Size>> pool = {{Size::symbol("a", 0, 7), bindings.at("a")},
                                               {Size::symbol("b", -5, 40), bindings.at("b")},
                                               {Size::symbol("c", 1, 6), bindings.at("c")}};
    for (int step = 0; step < 10; ++step) {
      const auto [x, known_x] = pool[random() % pool.size()];
      const auto [y, known_y] = pool[random() % pool.size()];
      const Size k = pick(1, 4) * pick(1, 4);
      const auto [d, known_d] = pick(0, 3) == 0 ? std::pair(pool[2].first * k, pool[2].second * k) : std::pair(k, k);
      switch (pick(0, 6)) {
        case 0: pool.emplace_back(x * d + y, known_x * known_d + known_y); break;
        case 1: pool.emplace_back(x - y + k, known_x - known_y + k); break;
        case 2: pool.emplace_back(floor_div(x, d), floor_div(known_x, known_d)); break;
        case 3: pool.emplace_back(floor_mod(x, d), floor_mod(known_x, known_d)); break;
        case 4: pool.emplace_back(min(x, y), min(known_x, known_y)); break;
        case 5: pool.emplace_back(max(x, y), max(known_x, known_y)); break;
        default: pool.emplace_back(floor_div(x, d) * d + floor_mod(x, d), known_x);
      }
      const auto& [size, expected] = pool.back();
      ASSERT_EQ(size.evaluate(bindings), expected.value()) << size.to_string();
      ASSERT_LE(size.min(), expected.value()) << size.to_string();
      ASSERT_GE(size.max(), expected.value()) << size.to_string();
    }
  }
}

}  // namespace
}  // namespace tensorweld
