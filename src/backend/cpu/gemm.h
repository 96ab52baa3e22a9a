#pragma once

#include "backend/cpu/tensor.h"

namespace tensorweld::cpu {

/// The product of two matrices of one float dtype, in its compute type.
Tensor gemm(const Tensor& a, const Tensor& b);

}  // namespace tensorweld::cpu
