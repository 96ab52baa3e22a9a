// Linear algebra that is built from products.
#pragma once

#include <functional>

#include "ops/builder.h"

namespace tensorweld::ops {

/// Gives operands of one rank back with sizes that broadcast together.
using Align = std::function<std::vector<Value>(const std::vector<Value>&)>;
/// As in NumPy. Operands are contracted from left to right.
Value einsum(Builder& b, std::string_view equation, std::vector<Value> operands, const Align& align);

/// Of each matrix of `x [..., N, N]`, by elimination with partial pivoting.
Value determinant(Builder& b, Value x);

/// From `x [..., N, 1 or 2]`, real or complex, to `[..., length, 2]`, with `x` cut or padded to `length`. A one-sided
/// transform gives the first `length / 2 + 1` frequencies, and its inverse takes those and gives real numbers.
/// It is a product in float64, so its cost grows with the square of the length.
Value fourier_transform(Builder& b, Value x, const Size& length, bool inverse, bool one_sided);

}  // namespace tensorweld::ops
