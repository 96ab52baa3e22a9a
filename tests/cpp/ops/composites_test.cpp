#include "ops/composites.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "backend/cpu/evaluate.h"
#include "passes/passes.h"

namespace tensorweld {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

class Composites : public testing::Test {
 protected:
  Value tensor(Shape shape, const std::vector<float>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return b.constant(DType::Float32, std::move(shape), {bytes.begin(), bytes.end()});
  }
  void expect_values(Value value, const std::vector<float>& expected) {
    graph.add_output("y", value);
    const cpu::Tensor y = cpu::evaluate(expand_composites(graph, [](const Node&) { return false; }), {}).back();
    EXPECT_THAT(std::vector(y.data<float>(), y.data<float>() + y.elements()),
                testing::Pointwise(testing::FloatNear(1e-5F), expected));
  }

  Graph graph;
  Builder b{graph};
};

TEST_F(Composites, SoftmaxDoesNotOverflow) { expect_values(b.softmax(tensor({2}, {1000, 1000}), 0), {0.5, 0.5}); }

TEST_F(Composites, NormalisationSurvivesALargeMean) {
  Value x = tensor({1, 2}, {99998, 100002});
  expect_values(b.moments(x, 0, true), {100000, 0.5});
  expect_values(b.normalize(x, tensor({2}, {2, 3}), tensor({2}, {10, 20}), 0, true), {8, 23});
  expect_values(b.moments(tensor({2}, {1, 7}), 75, false), {0, 0.1});
}

TEST_F(Composites, AttentionSharesKeysWithinAGroup) {
  Value q = tensor({1, 4, 1, 1}, {0, std::log(3.0F), 0, 100});
  expect_values(
      b.attention(q, tensor({1, 2, 2, 1}, {0, 2, 0, 2}), tensor({1, 2, 2, 1}, {0, 4, 10, 20}), nullptr, 0.5, false),
      {2, 3, 15, 20});
}

TEST_F(Composites, AttentionIgnoresHiddenKeys) {
  Value q = tensor({1, 1, 2, 1}, {1, 1});
  Value k = tensor({1, 1, 3, 1}, {1, 1, kNan});
  Value v = tensor({1, 1, 3, 1}, {2, 4, 8});
  expect_values(b.attention(q, k, v, nullptr, 1, true), {2, 3});
  expect_values(b.attention(q, k, v, b.cast(tensor({2, 3}, {0, 1, 0, 0, 0, 0}), DType::Bool), 1, false), {4, 0});
  expect_values(b.attention(q, k, v, tensor({3}, {-kInfinity, 0, -kInfinity}), 1, true), {0, 4});
}

}  // namespace
}  // namespace tensorweld
