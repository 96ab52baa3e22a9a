#pragma once

#include "backend/cpu/tensor.h"

namespace tensorweld::cpu {

/// Writes a [batch..., M, K] times b [batch..., K, N] or [K, N] to `result`, which is dense.
void matmul(const Tensor& result, const Tensor& a, const Tensor& b);

/// Writes the convolution of an unfolded input [N, positions..., window..., C] to `result`, which is dense.
void convolve(const Tensor& result, const Tensor& patches, const Tensor& filter, int64_t groups);

}  // namespace tensorweld::cpu
