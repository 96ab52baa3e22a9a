// Scan, Sort and Suppress, as ir/op.h defines them.
#pragma once

#include "backend/cpu/tensor.h"
#include "ir/op.h"

namespace tensorweld::cpu {

Tensor scan(Reduction reduction, const Tensor& x, int axis);
Tensor sort(const Tensor& x, int axis, bool descending, int64_t count);
Tensor suppress(const Tensor& boxes, const Tensor& labels, float threshold, int64_t most);

}  // namespace tensorweld::cpu
