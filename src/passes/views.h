// Views that merge with the views beneath them.
//
// A chain ends up as Broadcast(Transpose(the rest)) wherever it can, so a pass finds a broadcast or a transposed
// operand by looking at one node. A Transpose or a Broadcast that moves no element becomes a Reshape.
#pragma once

#include "ops/builder.h"

namespace tensorweld::views {

Value reshape(Builder& b, Value x, const Shape& shape);
Value transpose(Builder& b, Value x, const std::vector<int>& order);
Value broadcast(Builder& b, Value x, const Shape& shape);
Value slice(Builder& b, Value x, int axis, const Size& start, const Size& count, int64_t step);
/// The view that `view` is, of `x` in place of its operand.
Value apply(Builder& b, const Node& view, Value x);

/// x's shape with leading ones, up to `rank` axes.
Shape aligned_shape(Value x, int rank);
/// The order of the Transpose that undoes one with `order`.
std::vector<int> inverse(const std::vector<int>& order);

}  // namespace tensorweld::views
