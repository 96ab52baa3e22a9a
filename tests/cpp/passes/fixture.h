#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "ops/builder.h"

namespace tensorweld {

/// Builds a graph with `b`, optimises it, and holds the result to the unoptimised graph on random data.
class PassTest : public testing::Test {
 protected:
  Value input(Shape shape, DType dtype = DType::Float32) { return source_.add_input("input", dtype, std::move(shape)); }
  Value weight(Shape shape, DType dtype = DType::Float32) {
    return source_.add_weight("weight", dtype, std::move(shape));
  }
  Value number(double value, Value like) { return b.scalar(value, like->dtype); }
  Value relu(Value x) { return b.map(Function::Max, {x, number(0, x)}); }
  Value linear(Value x, int64_t outputs, bool biased = true);
  /// A 3x3 convolution of [N, C, H, W].
  Value convolution(Value x, int64_t outputs);
  Value batch_norm(Value x);

  void optimize_and_compare(const std::vector<Value>& outputs);
  /// The nodes of that name which the optimised graph evaluates on each call.
  std::vector<Value> find(std::string_view name) const;
  size_t count(std::string_view name) const { return find(name).size(); }
  Value output(int index = 0) const { return optimized_.outputs()[index].value; }
  void TearDown() override;

  const Size batch = Size::symbol("batch", 1, 64, 2);
  const Size length = Size::symbol("length", 1, 512, 5);

 private:
  Graph source_, optimized_;

 protected:
  Builder b{source_};
};

}  // namespace tensorweld
