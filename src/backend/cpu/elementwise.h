// The loops that are compiled for each dtype. Other operations are built from these and from views.
#pragma once

#include "backend/cpu/rows.h"
#include "ir/function.h"

namespace tensorweld::cpu {

RowKernel conversion_kernel(DType to, DType from);
/// `dtype` is the operands' compute type.
RowKernel function_kernel(Function function, DType dtype);

Tensor map(Function function, std::span<const Tensor> operands);

}  // namespace tensorweld::cpu
