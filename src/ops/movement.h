// Operators that rearrange elements. Axes may be negative.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// `axis` counted from the front. Throws UserError unless it is one of `rank` axes.
int axis_index(int64_t axis, int rank);
/// `first`, ..., `end - 1`
std::vector<int> axis_range(int first, int end);
/// The order of the transpose that undoes one by `order`.
std::vector<int> inverse_order(const std::vector<int>& order);

/// A size as a tensor of rank 0.
Value size_as(Builder& b, const Size& size, DType dtype);
/// The index along `axis` of each element of a tensor of `shape`. Its other axes have size 1.
Value positions(Builder& b, const Shape& shape, int axis);
/// Lays a vector along `axis` of a tensor of `rank` axes.
Value along_axis(Builder& b, Value vector, int axis, int rank);

Value insert_axis(Builder& b, Value x, int axis);
/// Drops axes of size 1.
Value remove_axes(Builder& b, Value x, const std::vector<int>& axes);
/// Replaces the axes `first` to `end - 1` by `sizes`.
Value reshape_axes(Builder& b, Value x, int first, int end, const Shape& sizes);
Value move_axis(Builder& b, Value x, int from, int to);
Value flip(Builder& b, Value x, int axis);
Value roll(Builder& b, Value x, int axis, const Size& shift);
/// `x` repeated whole, `count` times along `axis`.
Value tile(Builder& b, Value x, int axis, const Size& count);
/// Each element repeated `count` times in a row along `axis`.
Value repeat_elements(Builder& b, Value x, int axis, const Size& count);
/// `x` with `part` written at `start`, `start + step`, ... along `axis`.
Value replace_slice(Builder& b, Value x, Value part, int axis, const Size& start, int64_t step);
/// Zeroes each matrix below its `diagonal`th diagonal if `upper`, else above it.
Value triangle(Builder& b, Value x, bool upper, const Size& diagonal);

/// Negative amounts crop.
Value pad_constant(Builder& b, Value x, Value fill, int axis, const Size& before, const Size& after);
enum class Border : uint8_t { Reflect, Edge, Wrap };
/// Pads with elements of `x`. Negative amounts crop.
Value pad_border(Builder& b, Value x, Border border, int axis, const Size& before, const Size& after);

/// Lets negative indices count from the end of an axis of `size`.
Value wrap_negative(Builder& b, Value indices, const Size& size);
/// Reads `x` at each position of `indices`, with the coordinate along `axis` replaced by the index there.
Value gather_elements(Builder& b, Value x, int axis, Value indices, OutOfRange out_of_range);
/// Writes where `gather_elements` reads.
Value scatter_elements(Builder& b, Value x, int axis, Value indices, Value updates, OutOfRange out_of_range,
                       std::optional<Reduction> combine);

}  // namespace tensorweld::ops
