#pragma once

#include <gmock/gmock.h>

#include "backend/cpu/tensor.h"
#include "ops/builder.h"
#include "runtime/executable.h"

namespace tensorweld {

using Numbers = std::vector<double>;

struct Array {
  std::vector<int64_t> shape;
  Numbers values;
  bool operator==(const Array&) const = default;
};
void PrintTo(const Array& array, std::ostream* out);  // NOLINT(readability-identifier-naming): GoogleTest's name.

/// Builds `graph` in segments, for the GPU if the parameter is true, and else for the CPU.
class ControlTest : public testing::TestWithParam<bool> {
 protected:
  Value input(Shape shape, DType dtype = DType::Float32) { return graph.add_input("x", dtype, std::move(shape)); }
  Value weight(Shape shape, const Numbers& values);
  Value integer(int64_t value) { return b.scalar(value, DType::Int64); }
  void build(const std::vector<Value>& outputs);
  /// The outputs, then the new contents of updated inputs.
  std::vector<Array> run(const std::vector<Numbers>& inputs, const Bindings& sizes = {}, void* stream = nullptr) const;
  /// The message of the UserError that `run` throws.
  std::string error_of(const std::vector<Numbers>& inputs, const Bindings& sizes = {}) const;
  /// In how many places a call may wait for the GPU.
  int64_t waits() const;

  Graph graph;
  Builder b{graph};
  std::vector<cpu::Tensor> weights;
  std::unique_ptr<Executable> executable;
};

}  // namespace tensorweld
