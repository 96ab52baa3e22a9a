#include <cmath>

#include "base/error.h"
#include "cpu/fixture.h"

namespace tensorweld::cpu {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;
using testing::ThrowsMessage;

TEST_F(CpuTest, MapsBroadcastOperands) {
  Value x = input({2, 3}, counting(6));
  EXPECT_EQ(run(b.add(x, input({2, 1}, {10, 20}))), (Values{10, 11, 12, 23, 24, 25}));
  Value small = b.map(Function::Less, {x, b.scalar(2.0, DType::Float32)});
  EXPECT_EQ(run(b.where(small, x, input({3}, {7, 8, 9}))), (Values{0, 1, 9, 7, 8, 9}));
}

TEST_F(CpuTest, EveryFunctionRunsOnEveryDtypeOfItsDomain) {
  for (int code = 0; code <= static_cast<int>(DType::Float64); ++code) {
    const auto dtype = static_cast<DType>(code);
    const Tensor one = scalar(1, dtype);
    for (int id = 0; id < static_cast<int>(Function::Where); ++id) {
      const auto function = static_cast<Function>(id);
      const Domain domain = info(function).domain;
      if (domain == (is_float(dtype) ? Domain::Bits : Domain::Float)) continue;
      if (domain == Domain::Number && dtype == DType::Bool) continue;
      const int count = info(function).operands;
      Value node = b.map(function, std::vector(count, b.scalar(1.0, dtype)));
      const Tensor result = evaluate_node(*node, std::vector(count, one));
      ASSERT_EQ(result.dtype(), node->dtype);
      if (domain == Domain::Bits) continue;
      const Tensor exact = evaluate_node(*node, std::vector(count, scalar(1, DType::Float64)));
      EXPECT_EQ(values_of(result.cast(is_float(dtype) ? DType::BFloat16 : dtype)),
                values_of(exact.cast(node->dtype).cast(is_float(dtype) ? DType::BFloat16 : dtype)))
          << info(function).name << " " << name_of(dtype);
    }
  }
}

TEST_F(CpuTest, CastsRoundAndWrap) {
  Value x = input({4}, {2049, 2051, -1.9, 70000});
  EXPECT_EQ(run(b.cast(x, DType::Float16)), (Values{2048, 2052, -1.900390625, INFINITY}));
  EXPECT_EQ(run(b.cast(x, DType::UInt8)), (Values{1, 3, 255, 112}));
  EXPECT_EQ(run(b.cast(input({2}, {0, 0.5}), DType::Bool)), (Values{0, 1}));
}

TEST_F(CpuTest, ViewsCompose) {
  Value x = input({2, 3}, counting(6));
  EXPECT_EQ(run(b.reshape(b.swap_axes(x, 0, 1), {2, 3})), (Values{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(run(b.slice(x, 1, 2, 2, -2)), (Values{2, 0, 5, 3}));
  EXPECT_EQ(run(b.reshape(b.slice(x, 1, 1, 2), {4})), (Values{1, 2, 4, 5}));
  EXPECT_EQ(run(b.reshape(b.broadcast(b.iota(2), {3, 2}), {2, 3})), (Values{0, 1, 0, 1, 0, 1}));
}

TEST(Tensor, ReshapeCopiesOnlyWhereStridesCannotServe) {
  const Tensor x(DType::Float32, {4, 6, 5});
  const Tensor columns = x.slice(2, 0, 2);
  EXPECT_EQ(columns.reshape({3, 1, 8, 2}).data(), x.data());
  EXPECT_THAT(columns.reshape({3, 8, 2}).strides(), ElementsAre(40, 5, 1));
  EXPECT_NE(columns.reshape({4, 12}).data(), x.data());
}

TEST_F(CpuTest, TransposesAcrossTaskBoundaries) {
  constexpr int64_t kRows = 301;
  constexpr int64_t kColumns = 503;
  Values expected;
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    const int64_t source = i % kRows * kColumns + i / kRows;
    expected.push_back(static_cast<double>(source));
  }
  EXPECT_EQ(run(b.swap_axes(input({kRows, kColumns}, counting(kRows * kColumns)), 0, 1)), expected);
}

TEST_F(CpuTest, ConcatenatesAndPads) {
  Value x = input({2, 2}, {1, 2, 3, 4});
  EXPECT_EQ(run(b.concat({x, input({2, 0}, {}), input({2, 1}, {5, 6})}, 1)), (Values{1, 2, 5, 3, 4, 6}));
  EXPECT_EQ(run(b.pad(x, b.scalar(9.0, DType::Float32), 1, 1, 1, 2)), (Values{9, 1, 9, 2, 9, 9, 3, 9, 4, 9}));
}

TEST_F(CpuTest, SlidesWindows) {
  Value x = input({1, 5, 1}, {-1, -2, -3, -4, -5}, DType::Int8);
  const Window window{{2}, {2}, {2}, {1}, {1}};
  EXPECT_EQ(run(b.unfold(x, b.scalar(9.0, DType::Int8), window)), (Values{9, -2, -2, -4, -4, 9}));
  EXPECT_EQ(run(b.window_reduce(Reduction::Max, x, window)), (Values{-2, -2, -4}));
  EXPECT_EQ(
      run(b.window_reduce(Reduction::Sum, input({1, 2, 3, 1}, counting(6)), {{2, 2}, {1, 1}, {1, 1}, {0, 0}, {0, 1}})),
      (Values{8, 12, 7}));
}

TEST_F(CpuTest, Gathers) {
  Value x = input({2, 3, 2}, counting(12));
  EXPECT_EQ(run(b.gather(x, 1, {indices({2, 0})}, OutOfRange::Error)), (Values{4, 5, 0, 1, 10, 11, 6, 7}));
  EXPECT_EQ(run(b.gather(x, 1, {indices({-1, 7}), indices({1, 0})}, OutOfRange::Clamp)), (Values{1, 4, 7, 10}));
  EXPECT_EQ(run(b.gather(x, 2, {input({}, {1e19}, DType::UInt64)}, OutOfRange::Clamp)), (Values{1, 3, 5, 7, 9, 11}));
}

TEST_F(CpuTest, AnIndexOutOfRangeNamesTheLayer) {
  b.set_layer("embeddings.word");
  Value y = b.gather(input({3}, counting(3)), 0, {indices({3})}, OutOfRange::Error);
  EXPECT_THAT([&] { run(y); },
              ThrowsMessage<UserError>(HasSubstr("'embeddings.word': expected 0 <= index < 3, got 3")));
}

TEST_F(CpuTest, Scatters) {
  Value x = input({2, 3}, counting(6), DType::Float16);
  Value updates = input({2, 2}, {10, 20, 30, 40}, DType::Float16);
  EXPECT_EQ(run(b.scatter(x, 1, {indices({2, 0})}, updates, OutOfRange::Error)), (Values{20, 1, 10, 40, 4, 30}));
  EXPECT_EQ(run(b.scatter(x, 1, {indices({1, 1})}, updates, OutOfRange::Error, Reduction::Sum)),
            (Values{0, 31, 2, 3, 74, 5}));
  EXPECT_EQ(run(x), counting(6));
}

TEST_F(CpuTest, Reduces) {
  Value x = input({3, 2, 3}, counting(18), DType::Int32);
  EXPECT_EQ(run(b.reduce(Reduction::Sum, x, {0, 2})), (Values{63, 90}));
  EXPECT_EQ(run(b.reduce(Reduction::Min, x, {1, 2})), (Values{0, 6, 12}));
  EXPECT_EQ(run(b.reduce(Reduction::Product, input({5}, {1, 2, 3, 4, 5}), {0})), Values{120});
  EXPECT_EQ(run(b.reduce(Reduction::Min, input({2, 2}, {1, 1, 1, 0}, DType::Bool), {1})), (Values{1, 0}));
  EXPECT_THAT(run(b.reduce(Reduction::Max, input({3}, {1, NAN, 2}), {0})), ElementsAre(IsNan()));
}

TEST_F(CpuTest, LongSumsStayAccurate) {
  constexpr int64_t kCount = 3'000'001;
  const double exact = double{0.1F} * kCount;
  EXPECT_NEAR(run(b.reduce(Reduction::Sum, b.broadcast(input({}, {0.1}), {kCount}), {0}))[0], exact, 1e-6 * exact);
}

TEST_F(CpuTest, SixteenBitSumsAccumulateInFloat32) {
  EXPECT_EQ(run(b.reduce(Reduction::Sum, input({4}, {2048, 1, 1, -2048}, DType::Float16), {0})), Values{2});
}

TEST_F(CpuTest, TakesEmptyTensors) {
  Value x = input({2, 0}, {});
  EXPECT_THAT(run(b.map(Function::Exp, {b.reshape(x, {0, 5})})), IsEmpty());
  EXPECT_EQ(run(b.reduce(Reduction::Max, x, {1})), (Values{-INFINITY, -INFINITY}));
  EXPECT_EQ(run(b.matmul(x, b.swap_axes(x, 0, 1))), (Values{0, 0, 0, 0}));
  EXPECT_EQ(run(b.pad(x, b.scalar(7.0, DType::Float32), 1, 1, 0)), (Values{7, 7}));
  EXPECT_THAT(run(b.gather(x, 1, {indices({})}, OutOfRange::Error)), IsEmpty());
  EXPECT_THAT(run(b.convolution(input({0, 3, 1}, {}), input({1, 2, 1}, {1, 1}), {{2}, {1}, {1}, {1}, {1}}, 1)),
              IsEmpty());
}

}  // namespace
}  // namespace tensorweld::cpu
