// Operators on images `[N, spatial..., C]` with any number of spatial axes.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// `[N, C, spatial...]` to `[N, spatial..., C]`
Value to_channels_last(Builder& b, Value x);
Value to_channels_first(Builder& b, Value x);

/// How many elements of a spatial axis the window spans.
int64_t extent(const Window& window, size_t axis);

/// The gradient of a convolution by `window` with respect to its input. `filter` is `[C, window..., O / groups]`, and
/// the window's padding is cut from the result; negative padding extends it.
Value transposed_convolution(Builder& b, Value x, Value filter, const Window& window, int64_t groups);

/// `window`, with enough padding after the image for `positions` places along each axis.
Window extended_to(Window window, Value x, const Shape& positions);
/// The mean of each place of `window`. Of the padding, only the first `counted` elements on each side of an axis count.
Value average_pool(Builder& b, Value x, const Window& window, const Shape& counted);
/// Where in the flattened spatial axes the first maximum of each place of `window` is.
Value max_pool_indices(Builder& b, Value x, const Window& window);
/// Divides each spatial axis into `sizes` nearly equal parts, which may overlap, and takes each one's mean or maximum.
Value adaptive_average_pool(Builder& b, Value x, const Shape& sizes);
Value adaptive_max_pool(Builder& b, Value x, const Shape& sizes);

enum class Interpolation : uint8_t {
  Nearest,
  NearestLower,  ///< Nearest to the centres, whatever the sampling and the scale. A tie goes to the lower element.
  Linear,
  Cubic,
};
/// Where element `i` of a resized axis lies in the source, with `step` source elements to each.
enum class Sampling : uint8_t {
  Starts,   ///< `i * step`
  Centres,  ///< `(i + 0.5) * step`, less 0.5 when interpolating.
  Corners,  ///< The first and last elements coincide with the source's.
};
/// Resizes one axis of any tensor. `scale` is the reciprocal of the step, by default the ratio of the sizes.
Value resize_axis(Builder& b, Value x, int axis, const Size& size, Interpolation interpolation, Sampling sampling,
                  std::optional<double> scale);

}  // namespace tensorweld::ops
