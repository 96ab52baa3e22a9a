#include "backend/cpu/reduce.h"

#include "backend/cpu/elementwise.h"
#include "ir/element.h"

namespace tensorweld::cpu {
namespace {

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
  return with_element(dtype, [&]<class T>(T) {
    const T value = identity_of<T>(reduction);
    return Tensor::borrow(dtype, {}, &value).clone();
  });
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
