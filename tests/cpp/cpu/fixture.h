#pragma once

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "backend/cpu/evaluate.h"
#include "ops/builder.h"

namespace tensorweld::cpu {

using Values = std::vector<double>;

inline Values values_of(const Tensor& tensor) {
  const Tensor wide = tensor.dense(DType::Float64);
  return {wide.data<double>(), wide.data<double>() + wide.elements()};
}

inline Values counting(int64_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0.0);
  return values;
}

/// Small whole numbers, whose sums of products are exact in any order.
inline Values random_integers(int64_t count) {
  std::mt19937 engine(count);
  Values values(count);
  for (double& value : values) value = static_cast<double>(engine() % 7) - 3;
  return values;
}

class CpuTest : public testing::Test {
 protected:
  Value input(const Dims& shape, const Values& values, DType dtype = DType::Float32) {
    inputs.push_back(Tensor::borrow(DType::Float64, shape, values.data()).clone(dtype));
    return graph.add_input("x" + std::to_string(inputs.size()), dtype, Shape(shape.begin(), shape.end()));
  }
  Value indices(const Values& values) { return input({std::ssize(values)}, values, DType::Int64); }

  Values run(Value value) {
    graph.add_output("y" + std::to_string(graph.outputs().size()), value);
    const Tensor result = evaluate(graph, inputs).back();
    EXPECT_EQ(result.dtype(), value->dtype);
    EXPECT_EQ(result.shape(), tensorweld::evaluate(value->shape, {}));
    return values_of(result);
  }

  Graph graph;
  Builder b{graph};
  std::vector<Tensor> inputs;
};

}  // namespace tensorweld::cpu
