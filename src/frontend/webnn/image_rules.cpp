// Convolution, pooling, resampling and instance normalisation.
#include <cmath>

#include "frontend/webnn/rules.h"
#include "ops/images.h"
#include "ops/layers.h"

namespace tensorweld::webnn {
namespace {

using Layout = std::string_view;

const Limits kOfFloatImage = single_input(kFloats, 4, 4);
const Limits kOfAnyImage = single_input(kAny, 4, 4);
const Limits kResample = single_input(kFloats | set_of(Type::Int8, Type::UInt8), 4, 4);
const Limits kConvolution{{{"input", kFloats, 4, 4}, {"filter", kSame, 4, 4}, {"bias", kSame, 1, 1, kOptional}},
                          {{"output", kSame, 4, 4}}};
const Limits kInstanceNorm{
    {{"input", kFloats, 4, 4}, {"scale", kSame, 1, 1, kOptional}, {"bias", kSame, 1, 1, kOptional}},
    {{"output", kSame, 4, 4}}};

Value reorder(Call& c, Value x, Layout from, Layout to) {
  std::vector<int> order;
  for (const char axis : to) order.push_back(static_cast<int>(from.find(axis)));
  return c.b.transpose(x, order);
}

/// Gives `apply` the input in the layout `inner`, and returns its result to the layout that `option` names.
template <class Apply>
Value in_layout(Call& c, std::string_view option, Layout inner, const Apply& apply) {
  const Layout layout = c.choice(option, {"nchw", "nhwc"});
  return reorder(c, apply(reorder(c, c.input(), layout, inner)), inner, layout);
}

Window window_of(Call& c, MLIntegers size) {
  const MLIntegers padding = c.integers("padding", 4, 0, 0);
  return {std::move(size),
          c.integers("strides", 2, 1, 1),
          c.integers("dilations", 2, 1, 1),
          {padding[0], padding[2]},
          {padding[1], padding[3]}};
}

/// The height and the width of an image or a filter whose channels come last.
MLIntegers plane_of(Value x) { return {x->dim(1).value(), x->dim(2).value()}; }

/// How far the window can move along a spatial axis.
Size travel(Call& c, Value x, const Window& window, size_t axis) {
  const Size padded = x->shape[axis + 1] + window.pad_before[axis] + window.pad_after[axis];
  c.require_at_least(padded, ops::extent(window, axis), "a padded input size");
  return padded - ops::extent(window, axis);
}

Value with_bias(Call& c, Value x) {
  Value bias = c.operand("bias", {x->dim(-1)});
  return bias != nullptr ? c.b.add(x, bias) : x;
}

Value conv2d(Call& c) {
  return in_layout(c, "inputLayout", "nhwc", [&](Value x) {
    Value filter = reorder(c, c.operand("filter"), c.choice("filterLayout", {"oihw", "hwio", "ohwi", "ihwo"}), "ohwi");
    const Window window = window_of(c, plane_of(filter));
    for (const size_t axis : {0, 1}) travel(c, x, window, axis);
    return with_bias(c, c.b.convolution(x, filter, window, c.integer("groups", 1, 1)));
  });
}

Value conv_transpose2d(Call& c) {
  return in_layout(c, "inputLayout", "nhwc", [&](Value x) {
    Value filter = reorder(c, c.operand("filter"), c.choice("filterLayout", {"iohw", "hwoi", "ohwi"}), "ihwo");
    const int64_t groups = c.integer("groups", 1, 1);
    if (filter->dim(0) != x->dim(3) || !x->dim(3).is_multiple_of(groups)) {
      fail("expected the filter's {} input channels, in {} equal groups, got {}", filter->dim(0), groups, x->dim(3));
    }
    Window window = window_of(c, plane_of(filter));
    const MLIntegers output_padding = c.integers("outputPadding", 2, 0, 0);
    for (const size_t axis : {0, 1}) {
      const int64_t stride = window.stride[axis];
      const Size least = (x->shape[axis + 1] - 1) * stride + ops::extent(window, axis) - window.pad_before[axis] -
                         window.pad_after[axis];
      const Size extra = c.has("outputSizes") ? c.integers("outputSizes", 2, 1)[axis] - least : output_padding[axis];
      if (extra.min() < 0 || extra.max() >= stride) {
        fail("expected outputSizes or outputPadding to give a size from {} to {}, got {}", least, least + stride - 1,
             least + extra);
      }
      c.require_at_least(x->shape[axis + 1], 1, "an input size");
      c.require_at_least(least + extra, 1, "an output size");
      window.pad_after[axis] += -extra;
    }
    return with_bias(c, ops::transposed_convolution(c.b, x, filter, window, groups));
  });
}

/// The window of a pooling, padded further where the output's size rounds up. Absent if it is the whole image.
std::optional<Window> pooling_window(Call& c, Value x) {
  const bool rounds_up = c.choice("outputShapeRounding", {"floor", "ceil"}) == "ceil";
  const Window plain{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
  if (!c.has("windowDimensions") && !c.has("outputSizes") && window_of(c, plain.size) == plain) return std::nullopt;
  const Window window = window_of(c, c.has("windowDimensions") ? c.integers("windowDimensions", 2, 1) : plane_of(x));
  Shape down;
  Shape up;
  for (const size_t axis : {0, 1}) {
    const Size distance = travel(c, x, window, axis);
    down.push_back(floor_div(distance, window.stride[axis]) + 1);
    up.push_back(ceil_div(distance, window.stride[axis]) + 1);
  }
  if (!c.has("outputSizes")) return rounds_up ? ops::extended_to(window, x, up) : window;
  const Shape sizes = c.shape("outputSizes");
  if (sizes != down && sizes != up) {
    fail("expected {} or {} for outputSizes, got {}", to_string(down), to_string(up), to_string(sizes));
  }
  return ops::extended_to(window, x, sizes);
}

Value pool(Call& c, Reduction reduction, Value x) {
  const std::optional<Window> window = pooling_window(c, x);
  return window ? c.b.window_reduce(reduction, x, *window) : c.b.reduce(reduction, x, {1, 2});
}

Value average_pool2d(Call& c) {
  return in_layout(c, "layout", "nhwc", [&](Value x) {
    const std::optional<Window> window = pooling_window(c, x);
    return window ? ops::average_pool(c.b, x, *window, {0, 0}) : ops::adaptive_average_pool(c.b, x, {1, 1});
  });
}

Value l2_pool2d(Call& c) {
  return in_layout(c, "layout", "nhwc", [&](Value x) {
    const ops::Formula wide = ops::Formula(c.b, x).widened();
    return c.b.cast(c.b.map(Function::Sqrt, {pool(c, Reduction::Sum, wide * wide)}), x->dtype);
  });
}

Value max_pool2d(Call& c) {
  return in_layout(c, "layout", "nhwc", [&](Value x) { return pool(c, Reduction::Max, x); });
}

Value instance_normalization(Call& c) {
  return in_layout(c, "layout", "nchw", [&](Value x) {
    const Size& channels = x->dim(1);
    return ops::group_norm(c.b, x, channels, c.operand("scale", {channels}), c.operand("bias", {channels}),
                           c.real("epsilon", 1e-5));
  });
}

Size scaled_size(const Size& size, double scale) {
  // The specification's scales are floats.
  const double factor = static_cast<float>(scale);
  if (factor <= 0 || factor > kMaxDimension) {
    fail("expected scales above 0 and at most {}, got {}", kMaxDimension, scale);
  }
  if (factor == std::floor(factor)) return size * static_cast<int64_t>(factor);
  return static_cast<int64_t>(static_cast<float>(static_cast<double>(size.value()) * factor));
}

Value resample2d(Call& c) {
  const bool nearest = c.choice("mode", {"nearest-neighbor", "linear"}) == "nearest-neighbor";
  const std::vector<int> axes = c.axes("axes", 4, {2, 3});
  if (axes.size() != 2) fail("expected 2 axes, got {}", axes.size());
  const std::vector<double> scales = c.reals("scales", {1, 1});
  Shape shape = c.input()->shape;
  for (const size_t i : {0, 1}) {
    c.require_at_least(shape[axes[i]], 1, "an input size");
    shape[axes[i]] = c.has("sizes") ? c.integers("sizes", 2, 1)[i] : scaled_size(shape[axes[i]], scales[i]);
  }
  check_shape(shape_of(shape));
  const auto interpolation = nearest ? ops::Interpolation::NearestLower : ops::Interpolation::Linear;
  ops::Formula x = nearest ? c.formula() : c.formula().to(DType::Float32);
  for (const int axis : axes) {
    x = {c.b, ops::resize_axis(c.b, x, axis, shape[axis], interpolation, ops::Sampling::Centres, std::nullopt)};
  }
  if (!nearest && is_integer(c.input()->dtype)) x = x.apply(Function::Round);
  return x.to(c.input()->dtype);
}

const Rule kImageRules[] = {
    {"conv2d", kConvolution, conv2d},
    {"convTranspose2d", kConvolution, conv_transpose2d},
    {"averagePool2d", kOfFloatImage, average_pool2d},
    {"l2Pool2d", kOfFloatImage, l2_pool2d},
    {"maxPool2d", kOfAnyImage, max_pool2d},
    {"instanceNormalization", kInstanceNorm, instance_normalization},
    {"resample2d", kResample, resample2d},
};

}  // namespace

std::span<const Rule> image_rules() { return kImageRules; }

}  // namespace tensorweld::webnn
