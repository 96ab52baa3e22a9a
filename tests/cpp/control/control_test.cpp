#include <thread>

#include "base/error.h"
#include "control/fixture.h"
#include "ops/formula.h"
#include "ops/selection.h"
#include "runtime/driver.h"

namespace tensorweld {
namespace {

using ops::Formula;
using testing::ElementsAre;
using testing::HasSubstr;
using Values = std::vector<Value>;

TEST_P(ControlTest, OnlyTheChosenBranchRuns) {
  const Formula x(b, input({3}));
  Value index = input({1}, DType::Int64);
  Value inside = Formula(b, index).below(3);
  const Values chosen = b.branch(
      inside, [&] { return Values{b.gather(x * 2, 0, {index}, OutOfRange::Error)}; }, [&] { return Values{x}; });
  build({Formula(b, chosen[0]) + 1});
  EXPECT_THAT(run({{1, 2, 3}, {1}}), ElementsAre(Array{{1}, {5}}));
  EXPECT_THAT(run({{1, 2, 3}, {7}}), ElementsAre(Array{{3}, {2, 3, 4}}));
  EXPECT_EQ(waits(), 1);
}

TEST_P(ControlTest, AConditionOnSizesNeedsNoWait) {
  const Size n = Size::symbol("n", 1, 8);
  const Formula x(b, input({n}));
  build(b.branch(
      Formula(b, b.size_value(n)).above(2), [&] { return Values{-x}; }, [&] { return Values{x + 1}; }));
  EXPECT_THAT(run({{1, 2}}, {{"n", 2}}), ElementsAre(Array{{2}, {2, 3}}));
  EXPECT_THAT(run({{1, 2, 3}}, {{"n", 3}}), ElementsAre(Array{{3}, {-1, -2, -3}}));
  EXPECT_EQ(waits(), 0);
}

TEST_P(ControlTest, BranchesMustAgreeInDtype) {
  Value x = input({2});
  Value flag = input({}, DType::Bool);
  EXPECT_THROW(b.branch(
                   flag, [&] { return Values{x}; }, [&] { return Values{b.cast(x, DType::Int32)}; }),
               UserError);
}

TEST_P(ControlTest, ALoopGrowsAndStacks) {
  Value start = input({1});
  Value bound = input({});
  const auto body = [&](Value index, const Values& carried) -> Builder::Iteration {
    const Formula total(b, b.reduce(Reduction::Sum, carried[0], {0}));
    return {total.below(bound), {b.concat({carried[0], total}, 0)}, {index, total}};
  };
  build(b.loop(std::nullopt, Formula(b, start).below(bound), {start}, body));
  EXPECT_THAT(run({{1}, {4}}), ElementsAre(Array{{4}, {1, 1, 2, 4}}, Array{{3}, {0, 1, 2}}, Array{{3, 1}, {1, 2, 4}}));
  EXPECT_THAT(run({{9}, {4}}), ElementsAre(Array{{1}, {9}}, Array{{0}, {}}, Array{{0, 1}, {}}));
  EXPECT_EQ(run({{1}, {0x1p20}})[1].values.back(), 20);
}

TEST_P(ControlTest, ACountedLoopNeedsNoWaitAndMaySwapItsValues) {
  const Size n = Size::symbol("n", 0, 100, 4);
  Value steps = input({n});
  Value zero = b.scalar(0.0, DType::Float32);
  const auto body = [&](Value index, const Values& carried) -> Builder::Iteration {
    Value sum = b.add(carried[0], b.gather(steps, 0, {index}, OutOfRange::Error));
    return {nullptr, {carried[1], sum}, {sum}};
  };
  build(b.loop(n, nullptr, {zero, zero}, body));
  EXPECT_THAT(run({{1, 2, 4, 8, 16}}, {{"n", 5}}),
              ElementsAre(Array{{}, {10}}, Array{{}, {21}}, Array{{5}, {1, 2, 5, 10, 21}}));
  EXPECT_EQ(waits(), 0);
  EXPECT_FALSE(graph.signature().depends_on_data(graph.outputs()[2].value->shape));
}

TEST_P(ControlTest, ABranchInALoopReadsOuterValuesAndSharesWeights) {
  constexpr int64_t kWidth = 64;
  Numbers doubling(kWidth * kWidth);
  for (int64_t i = 0; i < kWidth; ++i) doubling[i * kWidth + i] = 2;
  Value w = weight({kWidth, kWidth}, doubling);
  Value x = input({1, kWidth});
  const Size trips = b.read_size(input({}, DType::Int32));
  const auto body = [&](Value index, const Values& carried) -> Builder::Iteration {
    return {nullptr,
            b.branch(
                Formula(b, index).apply(Function::Rem, 2).equals(0), [&] { return Values{b.matmul(carried[0], w)}; },
                [&] { return Values{b.add(carried[0], x)}; })};
  };
  build(b.loop(trips, nullptr, {b.matmul(x, w)}, body));
  EXPECT_EQ(run({Numbers(kWidth, 1), {3}})[0].values, Numbers(kWidth, 10));
  if (GetParam()) {
    EXPECT_LT(executable->summary().weight_bytes, 2 * 4 * kWidth * kWidth);
  }

  for (float& value : std::span(weights[0].data<float>(), kWidth * kWidth)) value /= 2;
  ASSERT_TRUE(executable->refit(std::array{WeightData{weights[0].data(), false}}));
  EXPECT_EQ(run({Numbers(kWidth, 1), {3}})[0].values, Numbers(kWidth, 2));
}

TEST_P(ControlTest, AnUpdatedInputKeepsItsOldValuesForABranchThatGivesIt) {
  const Formula state(b, input({4}));
  const Values old = b.branch(
      input({}, DType::Bool), [&] { return Values{state}; }, [&] { return Values{-state}; });
  graph.add_update(state, b.add(b.slice(old[0], 0, 3, 4, -1), state));
  build(old);
  EXPECT_THAT(run({{1, 2, 3, 5}, {1}}), ElementsAre(Array{{4}, {1, 2, 3, 5}}, Array{{4}, {6, 5, 5, 6}}));
}

TEST_P(ControlTest, SizesAreReadTogetherAndChecked) {
  Value x = input({6});
  b.set_layer("fold");
  build({ops::checked_reshape(b, x, ops::read_sizes(b, input({2}, DType::Int64)))});
  const Numbers values{1, 2, 3, 4, 5, 6};
  EXPECT_THAT(run({values, {3, 2}}), ElementsAre(Array{{3, 2}, values}));
  EXPECT_THAT(error_of({values, {4, 2}}),
              HasSubstr("layer 'fold': reshape: expected a shape with the elements of [6]"));
  EXPECT_THAT(error_of({values, {-3, -2}}), HasSubstr("expected a size of at least 0, got -3"));
  EXPECT_THAT(run({values, {1, 6}}), ElementsAre(Array{{1, 6}, values}));
  EXPECT_EQ(waits(), 1);
}

TEST_P(ControlTest, ASizeThatNothingNeedsIsNotRead) {
  Value x = input({4});
  ops::nonzero(b, x);
  build({x});
  EXPECT_EQ(waits(), 0);
}

TEST_P(ControlTest, Nonzero) {
  Value x = input({2, 3});
  build({ops::nonzero(b, x), ops::masked_select(b, Formula(b, x) * 2, b.cast(x, DType::Bool))});
  EXPECT_THAT(run({{0, 5, 0, 6, 0, 7}}), ElementsAre(Array{{3, 2}, {0, 1, 1, 0, 1, 2}}, Array{{3}, {10, 12, 14}}));
  EXPECT_THAT(run({Numbers(6, 0)}), ElementsAre(Array{{0, 2}, {}}, Array{{0}, {}}));
  EXPECT_EQ(waits(), 1);
}

TEST_P(ControlTest, UniqueRowsAsFirstSeen) {
  const ops::Unique found = ops::unique(b, input({5, 2}), 0, ops::UniqueOrder::FirstSeen);
  build({found.values, found.first, found.inverse, found.counts});
  EXPECT_THAT(run({{3, 1, 2, 9, 3, 1, 2, 0, 3, 1}}),
              ElementsAre(Array{{3, 2}, {3, 1, 2, 9, 2, 0}}, Array{{3}, {0, 1, 3}}, Array{{5}, {0, 1, 0, 2, 0}},
                          Array{{3}, {3, 1, 1}}));
}

TEST_P(ControlTest, ConcurrentCallersKeepTheirOwnValues) {
  Value limit = input({}, DType::Int64);
  build({ops::range(b, integer(2), limit, integer(3))});
  std::vector<std::jthread> threads;
  for (int count = 0; count < 6; ++count) {
    threads.emplace_back([this, count] {
      std::optional<cuda::ContextScope> context;
      cuda::Owned<cuda::Stream> stream;
      if (GetParam()) {
        context.emplace(cuda::primary_context(0));
        stream = cuda::create(cuda::driver().create_stream, 1);
      }
      Array expected{{count}};
      for (int i = 0; i < count; ++i) expected.values.push_back(2 + 3 * i);
      for (int call = 0; call < 20; ++call) EXPECT_THAT(run({{3.0 * count}}, {}, stream.get()), ElementsAre(expected));
    });
  }
}

}  // namespace
}  // namespace tensorweld
