#pragma once

#include <array>

#include "backend/cpu/tensor.h"

namespace tensorweld::cpu {

/// Evenly spaced elements of a result, which is operand 0, and of up to three other operands.
struct Row {
  static constexpr int kMostOperands = 4;

  int64_t length = 0;
  std::array<std::byte*, kMostOperands> data{};
  std::array<int64_t, kMostOperands> stride{};  ///< In elements.

  template <class T>
  T& at(int operand, int64_t index) const {
    return reinterpret_cast<T*>(data[operand])[index * stride[operand]];
  }
};

/// Takes its row by value, so that the compiler knows that no store changes it.
using RowKernel = void (*)(Row);

/// Covers tensors of one shape with rows, in parallel.
void for_each_row(const std::vector<Tensor>& operands, RowKernel kernel);

}  // namespace tensorweld::cpu
