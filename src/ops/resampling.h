// Reading a tensor between its elements. Places are floats that count elements.
#pragma once

#include "ops/images.h"

namespace tensorweld::ops {

struct Filter {
  Interpolation interpolation;  ///< Linear or Cubic.
  double cubic_coefficient = -0.75;
  bool inside_only = false;  ///< Taps outside the axis have no weight, where otherwise they read its edge.
  double width = 1;          ///< Stretches the filter, against aliasing.
};
/// `x` at `places`, a vector of its dtype, along `axis`.
Value interpolate(Builder& b, Value x, int axis, Value places, const Filter& filter);

enum class Outside : uint8_t {
  Zeros,
  Border,
  Reflect,        ///< At the outer edges of the first and last elements.
  ReflectCentres  ///< At their centres.
};
/// `x [N, C, spatial...]` at points with a coordinate `[N, points...]` for each spatial axis: `[N, C, points...]`.
Value sample(Builder& b, Value x, const std::vector<Value>& coordinates, Interpolation interpolation, Outside outside);
/// The same for `grid [N, points..., axes]`, whose coordinates run from -1 to 1 and begin with the last axis's.
Value grid_sample(Builder& b, Value x, Value grid, Interpolation interpolation, Outside outside, bool align_corners);

}  // namespace tensorweld::ops
