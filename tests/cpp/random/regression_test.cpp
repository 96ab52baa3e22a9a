// Small graphs that have once gone wrong.
#include <gtest/gtest.h>

#include "backend/cuda/compile.h"
#include "backend/cuda/families.h"
#include "ops/builder.h"
#include "random/graphs/compare.h"

namespace tensorweld {
namespace {

class Lowering : public testing::Test {
 protected:
  Value input(Shape shape, DType dtype = DType::Float16) {
    return case_.graph.add_input("input", dtype, std::move(shape));
  }
  Value weight(Shape shape) { return case_.graph.add_weight("weight", DType::Float16, std::move(shape)); }
  Value layer_norm(Value x) { return b.normalize(x, nullptr, nullptr, 1e-2, true); }

  void check(Value output) {
    case_.graph.add_output("output", output);
    expect_right_on_cuda(case_);
  }

  Case case_;
  Builder b{case_.graph};
};

TEST_F(Lowering, TakesAReductionThatOnlyMomentsRead) {
  check(b.moments(b.reduce(Reduction::Sum, input({100, 16}), {0}), 1e-2, true));
}

TEST_F(Lowering, TakesMomentsThatTurnOutToBeConstant) {
  Value zeros = b.matmul(input({1, 0}), weight({0, 32}));
  check(b.add(b.matmul(layer_norm(zeros), weight({32, 8})), input({1, 8})));
}

TEST_F(Lowering, TakesAttentionThatTurnsOutToBeKnownAtLoad) {
  Value zeros = b.matmul(input({1, 1, 16, 0}), weight({0, 16}));
  check(b.attention(zeros, weight({1, 1, 16, 16}), weight({1, 1, 16, 16}), nullptr, 0.25, false));
}

TEST_F(Lowering, KeepsFloat32AccuracyInAShallowProduct) {
  const Target& hopper = cuda::known_target(90);
  const auto family = [&](int64_t depth) {
    return cuda::matmul_family(*b.matmul(input({4096, depth}, DType::Float32), input({depth, 64}, DType::Float32)),
                               hopper);
  };
  EXPECT_EQ(family(24), cuda::Family::PlainMatmul);
  EXPECT_EQ(family(64), cuda::Family::Matmul);
}

TEST(Evaluating, AddsUpALoneColumnInParts) {
  // Equal terms round the same way each time, so a single running sum drifts.
  constexpr int64_t kTerms = 192;
  Case tested;
  Builder b(tested.graph);
  Value terms = b.broadcast(tested.graph.add_input("term", DType::Float32, {500, 1, 1}), {500, kTerms, 1});
  tested.graph.add_output("sums", b.matmul(b.full({500, 1, kTerms}, 1.0, DType::Float32), terms));
  expect_right_on_cpu(tested);
}

TEST_F(Lowering, FindsATilingForAnInputOfManyLoads) {
  std::vector<Value> parts;
  for (int i = 0; i < 12; ++i) parts.push_back(input({20, 3}));
  check(b.matmul(b.concat(parts, 1), weight({36, 32})));
}

TEST_F(Lowering, SumsInsideAPlainMatmul) {
  Value sums = b.reduce(Reduction::Sum, input({2, 20, 8}, DType::Float32), {0});
  check(b.add(b.matmul(input({1, 20, 4}, DType::Float32), input({4, 8}, DType::Float32)), sums));
}

TEST_F(Lowering, BroadcastsANormalizedResidualOverABatch) {
  Value y = layer_norm(b.matmul(input({20, 32}), weight({32, 32})));
  case_.graph.add_output("folded", b.matmul(y, weight({32, 32})));
  check(b.add(b.matmul(input({3, 20, 32}), weight({32, 32})), y));
}

TEST_F(Lowering, ComputesASizeAbove32Bits) {
  const Size n = Size::symbol("n", 1, 4096, 8);
  case_.calls = {{{"n", 4000}}};
  check(b.add(input({n}, DType::Int64), b.size_value(n * n * n)));
}

TEST_F(Lowering, ReducesColumnsOfInt16AcrossWarps) {
  check(b.reduce(Reduction::Sum, input({200, 16}, DType::Int16), {0}));
}

TEST_F(Lowering, MultipliesNormalizedRowsThatAreEmpty) { check(b.matmul(layer_norm(input({1, 0})), weight({0, 12}))); }

TEST_F(Lowering, AppendsToACacheThatIsAlsoAReshapedResult) {
  Value position = case_.graph.add_input("position", DType::Int32, {1});
  case_.contents["position"].indexed = 4;
  const auto appended = [&] {
    Value cache = input({1, 2, 4, 8});
    Value next = b.scatter(cache, 2, {position}, input({1, 2, 1, 8}), OutOfRange::Error);
    case_.graph.add_update(cache, next);
    return next;
  };
  Value keys = appended();
  Value values = appended();
  case_.graph.add_output("cache", b.reshape(values, {64}));
  check(b.attention(input({1, 2, 1, 8}), keys, values, nullptr, 0.25, false));
}

TEST_F(Lowering, ConvolvesThePaddingOfAnEmptyImage) {
  case_.calls = {{{"n", 5}}, {{"n", 0}}};
  const Window window{{2, 2}, {1, 1}, {1, 1}, {0, 0}, {2, 0}};
  check(b.convolution(input({3, Size::symbol("n", 0, 100, 40), 9, 64}), weight({32, 2, 2, 64}), window, 1));
}

TEST_F(Lowering, ConcatenatesHundredsOfParts) {
  std::vector<Value> parts;
  for (int i = 0; i < 130; ++i) parts.push_back(input({2, 8}));
  check(b.concat(parts, 1));
}

}  // namespace
}  // namespace tensorweld
