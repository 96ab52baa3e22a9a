// Convolution, pooling and resizing. PyTorch's images are [N, C, spatial...], and the batch axis may be missing.
#include "base/error.h"
#include "frontend/aten/rules.h"
#include "ops/formula.h"
#include "ops/images.h"
#include "ops/movement.h"
#include "ops/resampling.h"

namespace tensorweld::aten {
namespace {

using ops::Interpolation;
using ops::Sampling;

/// The first argument as [N, spatial..., C].
Value image(Call& c, int spatial) {
  Value x = c.self();
  return ops::to_channels_last(c.b, x->rank() == spatial + 1 ? ops::insert_axis(c.b, x, 0) : x);
}

/// Undoes `image`.
Value as_result(Call& c, Value x) {
  x = ops::to_channels_first(c.b, x);
  return x->rank() > std::ssize(c.shape()) ? ops::remove_axes(c.b, x, {0}) : x;
}

Shape result_sizes(Call& c, int spatial) { return {c.shape().end() - spatial, c.shape().end()}; }

/// A list with one entry for each spatial axis, which may be given as one entry for all.
std::vector<int64_t> per_axis(Call& c, Call::Key key, int spatial, std::vector<int64_t> otherwise) {
  std::vector<int64_t> values = c.integers(key);
  if (values.empty()) values = std::move(otherwise);
  values.resize(spatial, values.at(0));
  return values;
}

Window window_of(Call& c, const std::vector<int64_t>& size, const std::vector<int64_t>& default_stride) {
  const int spatial = static_cast<int>(size.size());
  return {size, per_axis(c, "stride", spatial, default_stride), per_axis(c, "dilation", spatial, {1})};
}

Window with_padding(Call& c, Window window) {
  const std::vector<int64_t> padding = per_axis(c, "padding", static_cast<int>(window.size.size()), {0});
  window.pad_before = window.pad_after = Shape(padding.begin(), padding.end());
  return window;
}

Window with_named_padding(Call& c, Window window) {
  for (size_t i = 0; i < window.size.size(); ++i) {
    const int64_t total = c.text("padding") == "same" ? window.dilation[i] * (window.size[i] - 1) : 0;
    window.pad_before.emplace_back(total / 2);
    window.pad_after.emplace_back(total - total / 2);
  }
  return window;
}

Value convolution(Call& c, bool transposed, Window (*padded)(Call&, Window) = with_padding) {
  Value filter = ops::to_channels_last(c.b, c.tensor("weight"));
  const int spatial = filter->rank() - 2;
  std::vector<int64_t> size;
  for (int axis = 1; axis <= spatial; ++axis) size.push_back(filter->dim(axis).value());
  Window window = padded(c, window_of(c, size, {1}));
  Value x = image(c, spatial);
  if (transposed) {
    const std::vector<int64_t> extra = per_axis(c, "output_padding", spatial, {0});
    for (int i = 0; i < spatial; ++i) window.pad_after[i] += -extra[i];
    x = ops::transposed_convolution(c.b, x, filter, window, c.integer("groups"));
  } else {
    x = c.b.convolution(x, filter, window, c.integer("groups"));
  }
  return as_result(c, c.has("bias") ? c.b.add(x, c.tensor("bias")) : x);
}

Window pooling_window(Call& c, int spatial) {
  const std::vector<int64_t> size = per_axis(c, "kernel_size", spatial, {});
  const Window window = with_padding(c, window_of(c, size, size));
  return c.flag("ceil_mode") ? ops::extended_to(window, image(c, spatial), result_sizes(c, spatial)) : window;
}

template <int kSpatial>
Value max_pool(Call& c) {
  return as_result(c, c.b.window_reduce(Reduction::Max, image(c, kSpatial), pooling_window(c, kSpatial)));
}

template <int kSpatial>
Values max_pool_with_indices(Call& c) {
  return {max_pool<kSpatial>(c),
          as_result(c, ops::max_pool_indices(c.b, image(c, kSpatial), pooling_window(c, kSpatial)))};
}

template <int kSpatial>
Value average_pool(Call& c) {
  const Window window = pooling_window(c, kSpatial);
  const ops::Formula x(c.b, image(c, kSpatial));
  if (c.has("divisor_override")) {
    const ops::Formula total(c.b, c.b.window_reduce(Reduction::Sum, x.widened(), window));
    return as_result(c, (total / c.number("divisor_override")).to(c.dtype()));
  }
  return as_result(
      c, ops::average_pool(c.b, x, window, c.flag("count_include_pad") ? window.pad_before : Shape(kSpatial, 0)));
}

template <int kSpatial>
Value adaptive_average_pool(Call& c) {
  return as_result(c, ops::adaptive_average_pool(c.b, image(c, kSpatial), result_sizes(c, kSpatial)));
}

template <int kSpatial>
Values adaptive_max_pool(Call& c) {
  Value x = image(c, kSpatial);
  const Shape sizes = result_sizes(c, kSpatial);
  const auto flat = [&](Value y) {
    return ops::reshape_axes(c.b, y, 1, 1 + kSpatial, {element_count(std::span(y->shape).subspan(1, kSpatial))});
  };
  // Pooling each pixel's place in sorted order tells where the maximum is.
  Value order = c.b.sort(flat(x), 1, true, flat(x)->dim(1));
  Value negated_places = c.b.broadcast(-ops::Formula(c.b, ops::positions(c.b, order->shape, 1)), order->shape);
  Value merits = ops::scatter_elements(c.b, order, 1, order, negated_places, OutOfRange::Clamp, std::nullopt);
  const ops::Formula best(c.b, ops::adaptive_max_pool(c.b, c.b.reshape(merits, x->shape), sizes));
  Value indices = c.b.reshape(ops::gather_elements(c.b, order, 1, flat(-best), OutOfRange::Clamp), best->shape);
  return {as_result(c, ops::adaptive_max_pool(c.b, x, sizes)), as_result(c, indices)};
}

Value max_pool_gradient(Call& c) {
  const auto planes = [&](Value x) {
    return ops::reshape_axes(c.b, x, x->rank() - 2, x->rank(), {x->dim(-2) * x->dim(-1)});
  };
  Value zeros = planes(c.b.full(c.shape(), false, c.dtype()));
  return c.b.reshape(ops::scatter_elements(c.b, zeros, -1, planes(c.tensor("indices")), planes(c.self()),
                                           OutOfRange::Error, Reduction::Sum),
                     c.shape());
}

Value grid_sample(Call& c) {
  constexpr std::array kInterpolations = {Interpolation::Linear, Interpolation::Nearest, Interpolation::Cubic};
  const bool aligned = c.flag("align_corners");
  const std::array outsides = {ops::Outside::Zeros, ops::Outside::Border,
                               aligned ? ops::Outside::ReflectCentres : ops::Outside::Reflect};
  return ops::grid_sample(c.b, c.self(), c.tensor("grid"), kInterpolations.at(c.integer("interpolation_mode")),
                          outsides.at(c.integer("padding_mode")), aligned);
}

template <Interpolation kInterpolation, Sampling kSampling>
Value resize(Call& c) {
  const int spatial = c.self()->rank() - 2;
  const std::vector<double> scales = c.numbers("scale_factors");
  Value x = image(c, spatial);
  if (kInterpolation != Interpolation::Nearest) {
    // PyTorch interpolates bytes in fixed point, rounding after each axis.
    if (c.dtype() == DType::UInt8) throw UserError("expected floats to interpolate, got {}", c.dtype());
    x = ops::Formula(c.b, x).widened();
  }
  for (int i = 0; i < spatial; ++i) {
    x = ops::resize_axis(c.b, x, i + 1, c.shape()[i + 2], kInterpolation,
                         c.flag("align_corners") ? Sampling::Corners : kSampling,
                         scales.empty() ? std::nullopt : std::optional(scales.at(i)));
  }
  return as_result(c, c.b.cast(x, c.dtype()));
}

constexpr Rule kImageRules[] = {
    {"conv1d conv2d conv3d convolution _convolution", [](Call& c) { return convolution(c, c.flag("transposed")); }},
    {"conv1d.padding conv2d.padding conv3d.padding", [](Call& c) { return convolution(c, false, with_named_padding); }},
    {"conv_transpose1d conv_transpose2d.input conv_transpose3d.input", [](Call& c) { return convolution(c, true); }},

    {"max_pool1d", max_pool<1>},
    {"max_pool2d", max_pool<2>},
    {"max_pool3d", max_pool<3>},
    {"max_pool1d_with_indices", max_pool_with_indices<1>},
    {"max_pool2d_with_indices", max_pool_with_indices<2>},
    {"max_pool3d_with_indices", max_pool_with_indices<3>},
    {"max_pool2d_with_indices_backward", max_pool_gradient},
    {"avg_pool1d", average_pool<1>},
    {"avg_pool2d", average_pool<2>},
    {"avg_pool3d", average_pool<3>},
    {"adaptive_avg_pool1d", adaptive_average_pool<1>},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", adaptive_average_pool<2>},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d", adaptive_average_pool<3>},
    {"adaptive_max_pool1d", adaptive_max_pool<1>},
    {"adaptive_max_pool2d", adaptive_max_pool<2>},
    {"adaptive_max_pool3d", adaptive_max_pool<3>},

    {"grid_sampler grid_sampler_2d grid_sampler_3d", grid_sample},
    {"upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec",
     resize<Interpolation::Nearest, Sampling::Starts>},
    {"_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec",
     resize<Interpolation::Nearest, Sampling::Centres>},
    {"upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec",
     resize<Interpolation::Linear, Sampling::Centres>},
    {"upsample_bicubic2d.vec", resize<Interpolation::Cubic, Sampling::Centres>},
};

}  // namespace

std::span<const Rule> image_rules() { return kImageRules; }

}  // namespace tensorweld::aten
