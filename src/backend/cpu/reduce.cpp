#include "backend/cpu/reduce.h"

#include <limits>

#include "backend/cpu/elementwise.h"

namespace tensorweld::cpu {
namespace {

Tensor extreme(DType dtype, bool highest) {
  if (is_float(dtype)) return scalar((highest ? 1 : -1) * std::numeric_limits<double>::infinity(), dtype);
  const bool is_signed = scalar(-1, dtype).cast(DType::Float64).data<double>()[0] < 0;
  const uint64_t lowest = is_signed ? uint64_t{1} << (8 * byte_size(dtype) - 1) : 0;
  const uint64_t bits = highest ? ~lowest : lowest;
  return Tensor::borrow(DType::UInt64, {}, &bits).clone(dtype);
}

/// Combines the two halves of an axis. Repeating this sums pairwise, so the error grows with the logarithm of the
/// length.
Tensor fold(const Tensor& x, int axis, RowKernel combine) {
  const int64_t half = x.dim(axis) / 2;
  const Tensor front = x.slice(axis, 0, half);
  Tensor folded(x.dtype(), front.shape());
  for_each_row({folded, front, x.slice(axis, half, half)}, combine);
  if (x.dim(axis) % 2 == 1) {
    const Tensor last = folded.slice(axis, half - 1, 1);
    for_each_row({last, last, x.slice(axis, 2 * half, 1)}, combine);
  }
  return folded;
}

}  // namespace

Function function_of(Reduction reduction) {
  if (reduction == Reduction::Sum) return Function::Add;
  if (reduction == Reduction::Product) return Function::Mul;
  return reduction == Reduction::Min ? Function::Min : Function::Max;
}

Tensor identity(Reduction reduction, DType dtype) {
  if (reduction == Reduction::Sum) return scalar(0, dtype);
  if (reduction == Reduction::Product) return scalar(1, dtype);
  return extreme(dtype, reduction == Reduction::Min);
}

Tensor reduce(Reduction reduction, const Tensor& x, std::span<const int> axes) {
  if (x.elements() == 0) {
    Dims shape = x.shape();
    for (const int axis : axes) shape[axis] = 1;
    return identity(reduction, x.dtype()).broadcast(shape);
  }
  Tensor wide = x.cast(compute_type(x.dtype()));
  const RowKernel combine = function_kernel(function_of(reduction), wide.dtype());
  for (const int axis : axes) {
    while (wide.dim(axis) > 1) wide = fold(wide, axis, combine);
  }
  return wide.cast(x.dtype());
}

}  // namespace tensorweld::cpu
