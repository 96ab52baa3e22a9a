#include "ops/images.h"

#include "ops/formula.h"
#include "ops/movement.h"
#include "ops/statistics.h"

namespace tensorweld::ops {
namespace {

/// Pools one axis into `parts` parts: their means if `reduction` is Sum.
Value adaptive_pool_axis(Builder& b, Reduction reduction, Value x, int axis, const Size& parts) {
  const Size& size = x->dim(axis);
  if (size == parts) return x;
  if (floor_mod(size, parts) == 0) {
    Value split = reshape_axes(b, x, axis, axis + 1, {parts, floor_div(size, parts)});
    Value pooled = reduction == Reduction::Sum ? mean(b, split, {axis + 1}) : b.reduce(reduction, split, {axis + 1});
    return remove_axes(b, pooled, {axis + 1});
  }
  const auto integer = [&](const Size& value) { return size_as(b, value, DType::Int64); };
  const Shape table{parts, ceil_div(size, parts) + 1};
  const Formula part(b, positions(b, table, 0));
  const Formula start = part * integer(size) / integer(parts);
  const Formula end = ((part + 1) * integer(size) + integer(parts - 1)) / integer(parts);
  const Formula index = start + positions(b, table, 1);
  const auto aligned = [&](Value value) { return reshape_axes(b, value, 2, 2, Shape(x->rank() - axis - 1, 1)); };
  Value members = b.where(aligned(index.below(end)), b.gather(x, axis, {index}, OutOfRange::Clamp),
                          b.identity(reduction, x->dtype));
  Value pooled = b.reduce(reduction, members, {axis + 1});
  if (reduction == Reduction::Sum) pooled = b.div(pooled, aligned((end - start).to(x->dtype)));
  return remove_axes(b, pooled, {axis + 1});
}

Value adaptive_pool(Builder& b, Reduction reduction, Value x, const Shape& sizes) {
  if (element_count(sizes) == 1) {
    const std::vector<int> axes = axis_range(1, x->rank() - 1);
    return reduction == Reduction::Sum ? mean(b, x, axes) : b.reduce(reduction, x, axes);
  }
  Value pooled = Formula(b, x).widened();
  for (int axis = 1; axis < x->rank() - 1; ++axis) {
    pooled = adaptive_pool_axis(b, reduction, pooled, axis, sizes[axis - 1]);
  }
  return b.cast(pooled, x->dtype);
}

/// The weight that Keys' cubic kernel gives to the neighbour `tap` (-1 to 2) of a point `fraction` past neighbour 0.
Formula cubic_weight(const Formula& fraction, int tap) {
  constexpr double kA = -0.75;
  const Formula distance = (fraction - tap).apply(Function::Abs);
  if (tap == 0 || tap == 1) return (distance * (kA + 2) - (kA + 3)) * distance * distance + 1;
  return ((distance * kA - 5 * kA) * distance + 8 * kA) * distance - 4 * kA;
}

}  // namespace

int64_t extent(const Window& window, size_t axis) { return (window.size[axis] - 1) * window.dilation[axis] + 1; }

Value to_channels_last(Builder& b, Value x) { return move_axis(b, x, 1, -1); }

Value to_channels_first(Builder& b, Value x) { return move_axis(b, x, -1, 1); }

Value transposed_convolution(Builder& b, Value x, Value filter, const Window& window, int64_t groups) {
  // It is a convolution by the mirrored filter, of the input spread out by the stride. Rather than multiply the zeros
  // in between, each phase of the stride gets its own taps and output channels, which are interleaved afterwards.
  const auto axes = static_cast<int>(window.size.size());
  const Size& outputs = filter->dim(-1);
  Value zero = b.scalar(false, x->dtype);
  Window dense = window;
  Shape taps = {groups, floor_div(filter->dim(0), groups)};
  Shape phases, starts, lengths;
  for (int i = 0; i < axes; ++i) {
    const int axis = i + 1;
    const int64_t period = window.dilation[i] == 1 && x->dim(axis).min() > 0 ? window.stride[i] : 1;
    lengths.push_back((x->dim(axis) - 1) * window.stride[i] + extent(window, i) - window.pad_before[i] -
                      window.pad_after[i]);
    starts.push_back(floor_mod(window.pad_before[i], period));
    phases.emplace_back(period);
    if (window.stride[i] != period) x = b.pad(x, zero, axis, 0, 0, window.stride[i]);
    dense.size[i] = (window.size[i] + period - 1) / period;
    dense.stride[i] = 1;
    const Size before = extent(dense, i) - 1 - floor_div(window.pad_before[i], period);
    const Size after = ceil_div(starts[i] + lengths[i], period) + extent(dense, i) - 1 - before - x->dim(axis);
    x = pad_constant(b, x, zero, axis, min(before, 0), min(after, 0));
    dense.pad_before[i] = max(before, 0);
    dense.pad_after[i] = max(after, 0);
    filter = b.pad(filter, zero, axis, 0, dense.size[i] * period - window.size[i]);
    taps.insert(taps.end(), {dense.size[i], period});
  }

  // From [group, input, (tap, phase)..., output] to [group, phase..., output, tap..., input].
  taps.push_back(outputs);
  filter = b.reshape(filter, taps);
  std::vector<int> order = {0};
  for (int i = 0; i < axes; ++i) order.push_back(3 + 2 * i);
  order.push_back(2 + 2 * axes);
  for (int i = 0; i < axes; ++i) {
    filter = flip(b, filter, 2 + 2 * i);
    order.push_back(2 + 2 * i);
  }
  order.push_back(1);
  filter = reshape_axes(b, b.transpose(filter, order), 0, axes + 2, {element_count(phases) * outputs * groups});
  Value result = b.convolution(x, filter, dense, groups);

  // From [image, position..., group, phase..., output] to [image, (position, phase)..., group, output].
  Shape apart(result->shape.begin(), result->shape.end() - 1);
  Shape joined = apart;
  apart.emplace_back(groups);
  apart.insert(apart.end(), phases.begin(), phases.end());
  apart.push_back(outputs);
  order = {0};
  for (int i = 0; i < axes; ++i) {
    order.insert(order.end(), {1 + i, axes + 2 + i});
    joined[1 + i] *= phases[i];
  }
  order.insert(order.end(), {axes + 1, 2 * axes + 2});
  joined.push_back(outputs * groups);
  result = b.reshape(b.transpose(b.reshape(result, apart), order), joined);
  for (int i = 0; i < axes; ++i) result = b.slice(result, 1 + i, starts[i], lengths[i]);
  return result;
}

Window extended_to(Window window, Value x, const Shape& positions) {
  for (size_t i = 0; i < positions.size(); ++i) {
    const Size covered = (positions[i] - 1) * window.stride[i] + extent(window, i);
    window.pad_after[i] = max(window.pad_after[i], covered - window.pad_before[i] - x->shape[i + 1]);
  }
  return window;
}

Value average_pool(Builder& b, Value x, const Window& window, const Shape& counted) {
  Value total = b.window_reduce(Reduction::Sum, Formula(b, x).widened(), window);
  const auto integer = [&](const Size& value) { return size_as(b, value, DType::Int64); };
  Formula count(b, integer(1));
  for (size_t i = 0; i < counted.size(); ++i) {
    const int axis = static_cast<int>(i) + 1;
    if (window.pad_before[i] == counted[i] && window.pad_after[i] == counted[i]) {
      count = count * integer(window.size[i]);
      continue;
    }
    const Formula start =
        Formula(b, positions(b, total->shape, axis)) * integer(window.stride[i]) - integer(window.pad_before[i]);
    const auto taps_before = [&](const Size& bound) {
      const Formula reach = (-start + integer(bound + window.dilation[i] - 1)) / integer(window.dilation[i]);
      return reach.at_least(0).at_most(integer(window.size[i]));
    };
    // A window that holds only padding gives 0.
    count = count * (taps_before(x->dim(axis) + counted[i]) - taps_before(-counted[i])).at_least(1);
  }
  return b.cast(b.div(total, count.to(total->dtype)), x->dtype);
}

Value max_pool_indices(Builder& b, Value x, const Window& window) {
  const int spatial = x->rank() - 2;
  const auto patches = [&](Value image, Value fill) {
    Value unfolded = b.unfold(image, fill, window);
    const Size elements = element_count(std::span(unfolded->shape).subspan(1 + spatial, spatial));
    return Formula(b, reshape_axes(b, unfolded, 1 + spatial, 1 + 2 * spatial, {elements}));
  };
  Shape plane = x->shape;
  plane.front() = plane.back() = 1;
  Value outside = size_as(b, element_count(plane), DType::Int64);
  const Formula places = patches(b.reshape(b.iota(element_count(plane)), plane), outside);
  const Formula values = patches(x, b.identity(Reduction::Max, x->dtype)).widened();
  Value found = values.equals(b.reduce(Reduction::Max, values, {-2})) | values.is_nan();
  return remove_axes(b, b.reduce(Reduction::Min, places.where(found, outside), {-2}), {-2});
}

Value adaptive_average_pool(Builder& b, Value x, const Shape& sizes) {
  return adaptive_pool(b, Reduction::Sum, x, sizes);
}

Value adaptive_max_pool(Builder& b, Value x, const Shape& sizes) { return adaptive_pool(b, Reduction::Max, x, sizes); }

Value resize_axis(Builder& b, Value x, int axis, const Size& size, Interpolation interpolation, Sampling sampling,
                  std::optional<double> scale) {
  const Size& source = x->dim(axis);
  const bool nearest = interpolation == Interpolation::Nearest || interpolation == Interpolation::NearestLower;
  if (const std::optional<Size> factor = exact_div(size, source); factor && factor->is_constant()) {
    const bool exact = !scale || *scale == static_cast<double>(factor->value());
    if (exact && (*factor == 1 || (nearest && sampling != Sampling::Corners))) {
      return repeat_elements(b, x, axis, *factor);
    }
  }
  if (interpolation == Interpolation::NearestLower) {
    // In integers, as rounding must not decide a tie.
    const Formula twice_centre = (Formula(b, b.iota(size)) * 2 + 1) * size_as(b, source, DType::Int64);
    return b.gather(x, axis, {(twice_centre - 1) / size_as(b, size * 2, DType::Int64)}, OutOfRange::Clamp);
  }
  const DType real = x->dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  const auto ratio = [&](const Size& top, const Size& bottom) -> Value {
    return b.div(size_as(b, top, real), size_as(b, bottom, real));
  };
  Formula place(b, b.cast(b.iota(size), real));
  if (sampling == Sampling::Centres) place = place + 0.5;
  if (sampling == Sampling::Corners) {
    place = place * ratio(source - 1, max(size - 1, 1));
  } else {
    place = place * (scale ? b.scalar(1 / *scale, real) : ratio(source, size));
  }
  if (nearest) return b.gather(x, axis, {place.to(DType::Int64)}, OutOfRange::Clamp);

  if (sampling == Sampling::Centres) place = place - 0.5;
  const Formula floor = place.apply(Function::Floor);
  const Formula fraction(b, along_axis(b, place - floor, axis, x->rank()));
  const auto neighbour = [&](int tap) {
    return Formula(b, b.gather(x, axis, {floor.to(DType::Int64) + tap}, OutOfRange::Clamp)).to(real);
  };
  if (interpolation == Interpolation::Linear) {
    return (neighbour(0) * (-fraction + 1) + neighbour(1) * fraction).to(x->dtype);
  }
  Formula total = neighbour(-1) * cubic_weight(fraction, -1);
  for (int tap = 0; tap <= 2; ++tap) total = total + neighbour(tap) * cubic_weight(fraction, tap);
  return total.to(x->dtype);
}

}  // namespace tensorweld::ops
