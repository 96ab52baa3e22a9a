#pragma once

#include "backend/cpu/tensor.h"
#include "ir/op.h"

namespace tensorweld::cpu {

/// The function that combines two values.
Function function_of(Reduction reduction);
/// The value of rank 0 that leaves `reduction` unchanged.
Tensor identity(Reduction reduction, DType dtype);

/// The `axes` stay, with size 1.
Tensor reduce(Reduction reduction, const Tensor& x, std::span<const int> axes);

}  // namespace tensorweld::cpu
