// Graphs of many nodes must lower quickly, to kernels of bounded size.
#include <gtest/gtest.h>

#include "backend/cuda/compile.h"
#include "backend/cuda/lower.h"
#include "ops/builder.h"
#include "random/graphs/compare.h"

namespace tensorweld {
namespace {

using enum Function;

class LargeGraph : public testing::Test {
 protected:
  Value input() { return graph_.add_input("input", DType::Float16, {24, 64}); }
  Value linear(Value x) { return b.matmul(x, graph_.add_weight("weight", DType::Float16, {64, 64})); }

  void repeat(const std::function<Value(Value)>& layer) {
    constexpr size_t kNodes = 20000;
    constexpr size_t kLongestSource = 1 << 20;
    Value x = linear(input());
    while (graph_.nodes().size() < kNodes) x = layer(x);
    graph_.add_output("output", x);
    const Program program = cuda::lower(optimized(graph_), cuda::known_target(90));
    for (const Kernel& kernel : program.kernels) EXPECT_LT(kernel.source.size(), kLongestSource);
  }

  Graph graph_;
  Builder b{graph_};
};

TEST_F(LargeGraph, OfOneChain) {
  repeat([&](Value x) { return b.map(Sin, {x}); });
}

TEST_F(LargeGraph, OfDiamonds) {
  repeat([&](Value x) { return b.add(b.map(Sin, {x}), b.map(Cos, {x})); });
}

TEST_F(LargeGraph, OfShuffles) {
  repeat([&](Value x) { return b.reshape(b.transpose(b.reshape(x, {3, 32, 16}), {1, 0, 2}), x->shape); });
}

TEST_F(LargeGraph, OfRolls) {
  repeat([&](Value x) { return b.concat({b.slice(x, 0, 1, 23), b.slice(x, 0, 0, 1)}, 0); });
}

TEST_F(LargeGraph, OfStencils) {
  Value zero = b.scalar(0.0, DType::Float16);
  repeat([&](Value x) { return b.add(x, b.slice(b.pad(x, zero, 0, 1, 0), 0, 0, 24)); });
}

TEST_F(LargeGraph, OfSoftmaxes) {
  repeat([&](Value x) { return b.softmax(x, 1); });
}

TEST_F(LargeGraph, OfResidualLayers) {
  repeat([&](Value x) { return b.add(x, linear(b.normalize(x, nullptr, nullptr, 1e-5, true))); });
}

TEST_F(LargeGraph, OfProductsOfOneInput) {
  Value shared = input();
  repeat([&](Value x) { return b.add(x, b.map(Sin, {linear(shared)})); });
}

TEST_F(LargeGraph, OfOutputs) {
  repeat([&](Value x) {
    graph_.add_output("output", x);
    return b.map(Sin, {x});
  });
}

}  // namespace
}  // namespace tensorweld
