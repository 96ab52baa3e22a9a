#include <algorithm>
#include <cmath>

#include "frontend/onnx/rules.h"
#include "ops/movement.h"
#include "ops/resampling.h"

namespace tensorweld::from_onnx {
namespace {

using ops::Interpolation;

enum class Coordinates : uint8_t { HalfPixel, Symmetric, PytorchHalfPixel, Corners, Asymmetric, Crop, TfHalfPixel };
enum class Nearest : uint8_t { PreferFloor, PreferCeil, Floor, Ceil };

/// What becomes of one axis.
struct Target {
  int axis;
  Size size;
  std::optional<double> scale;  ///< Absent where it is the ratio of the sizes.
  Value roi_start = nullptr, roi_end = nullptr;
};

Interpolation interpolation_of(const Call& c) {
  constexpr Interpolation kModes[] = {Interpolation::Nearest, Interpolation::Linear, Interpolation::Linear,
                                      Interpolation::Cubic, Interpolation::Cubic};
  return kModes[c.choice("mode", {"nearest", "linear", "bilinear", "cubic", "bicubic"})];
}

int64_t whole_size(double size) {
  if (!(size >= 0 && size <= limits::kElements)) throw UserError("expected a size from 0 to 2^48, got {}", size);
  return static_cast<int64_t>(size);
}

Size scaled_size(const Size& size, double scale) {
  if (!(scale > 0 && scale < 0x1p31)) throw UserError("expected positive scales, got {}", scale);
  if (size.is_constant()) return whole_size(static_cast<float>(size.value()) * static_cast<float>(scale));
  const Ratio ratio = Ratio::of(scale).value_or(Ratio{static_cast<int64_t>(std::ldexp(scale, 24)), 1 << 24});
  return floor_div(size * ratio.top, ratio.bottom);
}

std::vector<Target> targets_of(const Call& c) {
  Value x = c[0];
  const std::vector<int> axes = c.has("axes") ? *c.axes(4, x->rank()) : ops::axis_range(0, x->rank());
  const auto is_given = [&](size_t index) { return c.optional(index) != nullptr && c[index]->elements() != 0; };
  std::vector<Target> targets;
  if (!is_given(3)) {
    const std::vector<float> listed = c.reals("scales");
    const std::vector<double> scales =
        c.has("scales") ? std::vector<double>(listed.begin(), listed.end()) : c.known_reals(c.opset < 11 ? 1 : 2);
    for (size_t i = 0; i < axes.size(); ++i) {
      targets.push_back({axes[i], scaled_size(x->dim(axes[i]), scales.at(i)), scales[i]});
    }
  } else if (const size_t policy = c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})) {
    const Integers sizes = c.known_integers(3);
    const auto length = [&](size_t i) { return static_cast<double>(x->dim(axes.at(i)).value()); };
    double scale = static_cast<double>(sizes.at(0)) / length(0);
    for (size_t i = 1; i < axes.size(); ++i) {
      const double own = static_cast<double>(sizes.at(i)) / length(i);
      scale = policy == 1 ? std::min(scale, own) : std::max(scale, own);
    }
    for (size_t i = 0; i < axes.size(); ++i)
      targets.push_back({axes[i], whole_size(std::round(scale * length(i))), scale});
  } else {
    const Shape sizes = c.sizes(3);
    for (size_t i = 0; i < axes.size(); ++i) targets.push_back({axes[i], sizes.at(i)});
  }
  for (int64_t i = 0; c.opset >= 11 && is_given(1) && i < std::ssize(targets); ++i) {
    targets[i].roi_start = c.b.cast(c.b.slice(c[1], 0, i, 1), DType::Float32);
    targets[i].roi_end = c.b.cast(c.b.slice(c[1], 0, std::ssize(targets) + i, 1), DType::Float32);
  }
  return targets;
}

/// Where each element of the resized axis lies in the source.
Formula source_places(Builder& b, const Size& source, const Target& target, Coordinates mode) {
  const auto real = [&](const Size& size) { return Formula(b, ops::size_as(b, size, DType::Float32)); };
  const Formula index = Formula(b, b.iota(target.size)).to(DType::Float32);
  const Formula scale = target.scale ? real(1) * *target.scale : real(target.size) / real(source);
  const Formula centred = (index + 0.5) / scale - 0.5;
  const Formula several = real(target.size).above(1);
  switch (mode) {
    case Coordinates::HalfPixel: return centred;
    case Coordinates::Symmetric: return centred + (real(source) - real(target.size) / scale) * 0.5;
    case Coordinates::PytorchHalfPixel: return centred.where(several, 0);
    case Coordinates::Corners: return index * real(source - 1) / real(max(target.size - 1, 1));
    case Coordinates::Asymmetric: return index / scale;
    case Coordinates::TfHalfPixel: return (index + 0.5) / scale;
    case Coordinates::Crop: break;
  }
  if (target.roi_start == nullptr) throw UserError("expected a region of interest");
  const Formula span = (Formula(b, target.roi_end) - target.roi_start) * real(source - 1);
  return (index * span / real(max(target.size - 1, 1))).where(several, span * 0.5) +
         real(source - 1) * target.roi_start;
}

/// As ops::interpolate with a filter that is widened by the ratio of two sizes which vary. So do its taps, and they lie
/// along an axis of their own.
Value antialias_by_sizes(Builder& b, Value x, int axis, const Formula& places, const ops::Filter& filter) {
  const Size& source = x->dim(axis);
  const Size divisor = max(places->dim(0), 1);
  const int reach = filter.interpolation == Interpolation::Cubic ? 2 : 1;
  const Size radius = max(ceil_div(source * reach, divisor), reach);
  const auto real = [&](const Size& size) { return Formula(b, ops::size_as(b, size, x->dtype)); };
  const Formula centres(b, ops::insert_axis(b, places, 1));
  const Formula taps = centres.apply(Function::Floor).to(DType::Int64) + b.iota(radius * 2) + b.size_value(1 - radius);
  const Formula distances = (taps.to(x->dtype) - centres) / (real(source) / real(divisor)).at_least(1);
  // A filter's weights are what it makes of an impulse.
  Value responses =
      ops::interpolate(b, Formula(b, b.iota(3)).equals(1).to(x->dtype), 0, b.reshape(distances + 1, {taps->elements()}),
                       {filter.interpolation, filter.cubic_coefficient});
  Formula weights(b, b.reshape(responses, taps->shape));
  if (filter.inside_only) weights = weights.where(taps.above(-1) & taps.below(b.size_value(source)), 0);
  const Formula all(b, b.reduce(Reduction::Sum, weights, {1}));
  Value shares = ops::reshape_axes(b, weights / all.where(~all.equals(0), 1), 2, 2, Shape(x->rank() - 1 - axis, 1));
  Value terms = b.mul(b.gather(x, axis, {taps}, OutOfRange::Clamp), shares);
  return ops::remove_axes(b, b.reduce(Reduction::Sum, terms, {axis + 1}), {axis + 1});
}

Results resize(const Call& c) {
  Builder& b = c.b;
  const Interpolation interpolation = interpolation_of(c);
  const auto coordinates = c.opset < 11
                               ? Coordinates::Asymmetric
                               : static_cast<Coordinates>(c.choice(
                                     "coordinate_transformation_mode",
                                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                      "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
  const auto nearest = c.opset < 11
                           ? Nearest::Floor
                           : static_cast<Nearest>(c.choice(
                                 "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  const bool repeats = interpolation == Interpolation::Nearest &&
                       (coordinates == Coordinates::Asymmetric
                            ? nearest == Nearest::Floor
                            : coordinates <= Coordinates::PytorchHalfPixel && nearest <= Nearest::PreferCeil);
  const DType real = c[0]->dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  Value x = interpolation == Interpolation::Nearest ? c[0] : b.cast(c[0], real);
  Value inside = b.scalar(true, DType::Bool);
  for (const Target& target : targets_of(c)) {
    const Size& source = x->dim(target.axis);
    const std::optional<Size> factor = exact_div(target.size, source);
    if (factor && factor->is_constant() && coordinates != Coordinates::Crop && (*factor == 1 || repeats) &&
        target.scale.value_or(factor->value()) == static_cast<double>(factor->value())) {
      x = ops::repeat_elements(b, x, target.axis, *factor);
      continue;
    }
    const Formula places = source_places(b, source, target, coordinates);
    if (coordinates == Coordinates::Crop) {
      Value within = ~(places.below(0) | places.above(ops::size_as(b, source - 1, DType::Float32)));
      inside = Formula(b, inside) & ops::along_axis(b, within, target.axis, x->rank());
    }
    if (interpolation == Interpolation::Nearest) {
      const double shift = nearest == Nearest::PreferFloor ? -0.5 : nearest == Nearest::PreferCeil ? 0.5 : 0;
      const Formula shifted = places + shift;
      // Before opset 11, shrinking rounds up.
      const bool up = nearest == Nearest::PreferFloor || nearest == Nearest::Ceil || (c.opset < 11 && target.scale < 1);
      x = b.gather(x, target.axis, {shifted.apply(up ? Function::Ceil : Function::Floor).to(DType::Int64)},
                   OutOfRange::Clamp);
      continue;
    }
    ops::Filter filter{interpolation, c.real("cubic_coeff_a", -0.75), c.flag("exclude_outside")};
    if (c.flag("antialias")) {
      if (!target.scale && !is_constant({source, target.size})) {
        x = antialias_by_sizes(b, x, target.axis, places.to(real), filter);
        continue;
      }
      const double scale =
          target.scale ? *target.scale : static_cast<double>(target.size.value()) / static_cast<double>(source.value());
      filter.width = std::max(1 / scale, 1.0);
    }
    x = ops::interpolate(b, x, target.axis, places.to(real), filter);
  }
  x = b.where(inside, x, b.scalar(c.real("extrapolation_value", 0), x->dtype));
  if (is_float(c[0]->dtype) || x->dtype == c[0]->dtype) return b.cast(x, c[0]->dtype);
  const auto bound = [&](Reduction reduction) { return b.cast(b.identity(reduction, c[0]->dtype), real); };
  return Formula(b, x)
      .apply(Function::Round)
      .at_least(bound(Reduction::Max))
      .at_most(bound(Reduction::Min))
      .to(c[0]->dtype);
}

Results grid_sample(const Call& c) {
  const Interpolation interpolation = c.has("mode") ? interpolation_of(c) : Interpolation::Linear;
  const auto outside = static_cast<ops::Outside>(c.choice("padding_mode", {"zeros", "border", "reflection"}));
  Value grid = c.constraints.conform(c.with_rank(1, c.with_ranks(0, 3)->rank()), 0, c[0]->dim(0));
  return ops::grid_sample(c.b, c[0], grid, interpolation, outside, c.flag("align_corners"));
}

Results affine_grid(const Call& c) {
  const Shape sizes = c.sizes(1);
  if (sizes.size() < 3) throw UserError("expected at least 3 sizes, got {}", to_string(sizes));
  const Shape image(sizes.begin() + 2, sizes.end());
  const int axes = static_cast<int>(image.size());
  const Formula theta = Formula(c.b, c.with_rank(0, 3)).widened();
  const auto column = [&](int index) {
    return Formula(c.b,
                   ops::reshape_axes(c.b, c.b.swap_axes(c.b.slice(theta, 2, index, 1), 1, 2), 1, 2, Shape(axes, 1)));
  };
  Formula grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Formula index = Formula(c.b, ops::insert_axis(c.b, ops::positions(c.b, image, axis), -1)).to(theta->dtype);
    const auto real = [&](const Size& size) { return ops::size_as(c.b, size, theta->dtype); };
    const Formula place =
        c.flag("align_corners") ? index * 2 / real(max(image[axis] - 1, 1)) : (index * 2 + 1) / real(image[axis]);
    grid = grid + column(axes - 1 - axis) * (place - 1);
  }
  return grid.to(c[0]->dtype);
}

}  // namespace

Rules resampling_rules() {
  return {{"Resize", resize}, {"Upsample", resize}, {"GridSample", grid_sample}, {"AffineGrid", affine_grid}};
}

}  // namespace tensorweld::from_onnx
