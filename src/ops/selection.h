// Operators whose results have sizes that depend on data. Each makes a call wait for that size.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// The elements of an integer vector of constant length, as sizes of at least `min`.
Shape read_sizes(Builder& b, Value vector, int64_t min = 0);
/// `x` in a shape that may depend on data. A call fails unless it has x's number of elements.
Value checked_reshape(Builder& b, Value x, const Shape& shape);
/// `start`, `start + step`, ... up to but without `limit`. The three have one element and one dtype.
Value range(Builder& b, Value start, Value limit, Value step);

/// The row-major positions of the elements that are not zero: `[count]`.
Value nonzero_positions(Builder& b, Value x);
/// For each axis of `x`, the coordinates of the elements that are not zero: each `[count]`.
std::vector<Value> nonzero_coordinates(Builder& b, Value x);
/// Those coordinates as `[count, rank]`.
Value nonzero(Builder& b, Value x);
/// The elements of `x` where `mask` is true, after the two are broadcast together: `[count]`.
Value masked_select(Builder& b, Value x, Value mask);

struct Unique {
  Value values;
  Value first;    ///< Where each of `values` first occurs.
  Value inverse;  ///< For each slice of the operand, its place in `values`.
  Value counts;
};
enum class UniqueOrder : uint8_t {
  Sorted,
  FirstSeen,
  Consecutive,  ///< As first seen, and only neighbours are merged.
};
/// The distinct slices of `x` along `axis`. The other axes have constant sizes.
Unique unique(Builder& b, Value x, int axis, UniqueOrder order);

}  // namespace tensorweld::ops
