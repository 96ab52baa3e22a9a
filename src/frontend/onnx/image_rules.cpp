// Windows that slide over `[N, C, spatial...]`.
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/onnx/rules.h"
#include "ops/images.h"
#include "ops/movement.h"
#include "ops/resampling.h"
#include "ops/statistics.h"

namespace tensorweld::from_onnx {
namespace {

using ops::to_channels_first;
using ops::to_channels_last;

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };

AutoPad auto_pad(const Call& c) {
  if (c.text("auto_pad", "").empty()) return AutoPad::NotSet;
  return static_cast<AutoPad>(c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

Integers per_axis(const Call& c, std::string_view name, size_t count, int64_t least) {
  Integers values = c.integers(name, Integers());
  if (values.empty()) values.assign(count, least);
  const auto is_valid = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
  if (values.size() == count && std::ranges::all_of(values, is_valid)) return values;
  throw UserError("expected '{}' to have {} entries of at least {}, got {}", name, count, least, values);
}

/// With the padding that the attribute "pads" gives.
Window explicit_window(const Call& c, const Integers& size) {
  if (std::ranges::any_of(size, [](int64_t taps) { return taps < 1 || taps > INT32_MAX; })) {
    throw UserError("expected a window of positive sizes, got {}", size);
  }
  const Integers pads = per_axis(c, "pads", 2 * size.size(), 0);
  const auto middle = pads.begin() + std::ssize(size);
  return {size,
          per_axis(c, "strides", size.size(), 1),
          per_axis(c, "dilations", size.size(), 1),
          {pads.begin(), middle},
          {middle, pads.end()}};
}

void share_padding(Window& window, size_t axis, const Size& total, bool more_after) {
  window.pad_before[axis] = more_after ? floor_div(total, 2) : ceil_div(total, 2);
  window.pad_after[axis] = total - window.pad_before[axis];
}

/// Of a convolution or a pooling of `x`.
Window window_of(const Call& c, Value x, const Integers& size) {
  if (x->shape.size() != size.size() + 2) {
    throw UserError("expected an input with {} spatial axes, got the shape {}", size.size(), to_string(x->shape));
  }
  Window window = explicit_window(c, size);
  const AutoPad mode = auto_pad(c);
  for (size_t i = 0; mode != AutoPad::NotSet && i < size.size(); ++i) {
    const Size& length = x->shape[i + 2];
    const int64_t span = ops::extent(window, i);
    const Size covered = (ceil_div(length, window.stride[i]) - 1) * window.stride[i] + span;
    // Without a maximum, the result's size has `length` in it only once, and so stays short from layer to layer.
    const Size total = span == 1 ? 0 : span >= window.stride[i] ? covered - length : max(covered - length, 0);
    share_padding(window, i, mode == AutoPad::Valid ? 0 : total, mode == AutoPad::SameUpper);
  }
  return window;
}

Integers taps_of(Value filter) {
  if (filter->rank() < 3) throw UserError("expected a filter of at least 3 axes, got {}", to_string(filter->shape));
  Integers taps;
  for (int axis = 2; axis < filter->rank(); ++axis) taps.push_back(filter->dim(axis).value());
  return taps;
}

Value with_bias(Builder& b, Value channels_last, Value bias) {
  return to_channels_first(b, bias != nullptr ? b.add(channels_last, bias) : channels_last);
}

Results conv_transpose(const Call& c) {
  const Integers taps = taps_of(c[1]);
  Value x = c.constraints.conform(c.with_rank(0, c[1]->rank()), 1, c[1]->dim(0));
  Window window = explicit_window(c, taps);
  const Integers extra = per_axis(c, "output_padding", taps.size(), 0), wanted = c.integers("output_shape", Integers());
  const AutoPad mode = auto_pad(c);
  Shape sizes;
  for (size_t i = 0; i < taps.size(); ++i) {
    c.constraints.require(is_less(0, x->shape[i + 2]), formatted("{} > 0", x->shape[i + 2]));
    const Size full = (x->shape[i + 2] - 1) * window.stride[i] + ops::extent(window, i) + extra[i];
    if (!wanted.empty()) {
      const Size total = full - wanted.at(wanted.size() - taps.size() + i);
      share_padding(window, i, max(total, 0), mode == AutoPad::SameUpper);
      window.pad_after[i] += min(total, 0);
    } else if (mode != AutoPad::NotSet) {
      const Size total = mode == AutoPad::Valid ? 0 : max(full - x->shape[i + 2] * window.stride[i], 0);
      share_padding(window, i, total, mode == AutoPad::SameUpper);
    }
    sizes.push_back(full - window.pad_before[i] - window.pad_after[i]);
    window.pad_after[i] += -extra[i];
  }
  Value y = ops::transposed_convolution(c.b, to_channels_last(c.b, x), to_channels_last(c.b, c[1]), window,
                                        c.count("group", 1));
  // These are its sizes, in a form that need not allow for an empty input.
  for (size_t i = 0; i < sizes.size(); ++i) y = c.b.slice(y, static_cast<int>(i) + 1, 0, sizes[i]);
  return with_bias(c.b, y, c.optional(2));
}

/// In ceiling mode a last window may hang over the end, if it starts inside the image or the padding before it.
Window pooling_window(const Call& c) {
  const Window window = window_of(c, c[0], c.integers("kernel_shape"));
  if (!c.flag("ceil_mode") || auto_pad(c) != AutoPad::NotSet) return window;
  Shape places;
  for (size_t i = 0; i < window.size.size(); ++i) {
    const Size inside = c[0]->shape[i + 2] + window.pad_before[i];
    places.push_back(min(ceil_div(inside + window.pad_after[i] - ops::extent(window, i), window.stride[i]) + 1,
                         ceil_div(inside, window.stride[i])));
  }
  return ops::extended_to(window, to_channels_last(c.b, c[0]), places);
}

Results average_pool(const Call& c) {
  const Window window = pooling_window(c), unextended = window_of(c, c[0], window.size);
  Value x = to_channels_last(c.b, c[0]);
  if (!c.flag("count_include_pad"))
    return to_channels_first(c.b, ops::average_pool(c.b, x, window, Shape(window.size.size())));
  if (unextended.pad_before == unextended.pad_after) {
    return to_channels_first(c.b, ops::average_pool(c.b, x, window, window.pad_before));
  }
  Window rest = window;
  for (size_t i = 0; i < window.size.size(); ++i) {
    x = c.b.pad(x, c.b.scalar(0.0, x->dtype), static_cast<int>(i) + 1, window.pad_before[i], unextended.pad_after[i]);
    rest.pad_before[i] = 0;
    rest.pad_after[i] += -unextended.pad_after[i];
  }
  return to_channels_first(c.b, ops::average_pool(c.b, x, rest, rest.pad_before));
}

Results max_pool(const Call& c) {
  const Window window = pooling_window(c);
  Value x = to_channels_last(c.b, c[0]);
  Value y = to_channels_first(c.b, c.b.window_reduce(Reduction::Max, x, window));
  if (!c.wants(1)) return y;
  Formula index(c.b, to_channels_first(c.b, ops::max_pool_indices(c.b, x, window)));
  const Shape image(c[0]->shape.begin() + 2, c[0]->shape.end());
  if (c.flag("storage_order")) {
    Formula reversed = index * 0;
    for (auto size = image.rbegin(); size != image.rend(); ++size) {
      reversed = reversed * c.b.size_value(*size) + index.apply(Function::Rem, c.b.size_value(*size));
      index = index / c.b.size_value(*size);
    }
    index = reversed;
  }
  const Formula plane =
      Formula(c.b, ops::positions(c.b, y->shape, 0)) * c.b.size_value(y->dim(1)) + ops::positions(c.b, y->shape, 1);
  return {y, index + plane * c.b.size_value(element_count(image))};
}

Results lp_pool(const Call& c) {
  const auto order = static_cast<double>(c.count("p", 2));
  const Window window = pooling_window(c);
  Value powers = to_channels_last(c.b, c.wide(0).apply(Function::Abs).apply(Function::Pow, order));
  const Formula sums(c.b, to_channels_first(c.b, c.b.window_reduce(Reduction::Sum, powers, window)));
  return sums.apply(Function::Pow, 1 / order).to(c[0]->dtype);
}

template <Value (*kPool)(Builder&, Value, const Shape&)>
Results global_pool(const Call& c) {
  Value x = to_channels_last(c.b, c.with_ranks(0, 2));
  return to_channels_first(c.b, kPool(c.b, x, Shape(x->rank() - 2, 1)));
}

Results max_unpool(const Call& c) {
  const Window window = explicit_window(c, c.integers("kernel_shape"));
  Shape shape = c.with_rank(0, static_cast<int>(window.size.size()) + 2)->shape;
  for (size_t i = 0; i < window.size.size(); ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * window.stride[i] + window.size[i] - window.pad_before[i] - window.pad_after[i];
  }
  if (c.optional(2) != nullptr) shape = c.sizes(2);
  // Where indices repeat, the last one wins.
  const Size count = c[0]->elements();
  const Formula last(
      c.b, c.b.scatter(c.b.full({element_count(shape)}, int64_t{-1}, DType::Int64), 0,
                       {c.constraints.reshape(c[1], {count})}, c.b.iota(count), OutOfRange::Error, Reduction::Max));
  const Formula values(c.b, c.b.gather(c.b.reshape(c[0], {count}), 0, {last}, OutOfRange::Clamp));
  return c.b.reshape(values.where(last.above(-1), 0), shape);
}

/// Where along spatial axis `axis` each tap of each place of the window is, in a tensor `[taps..., places...]`.
Formula tap_coordinates(Builder& b, const Window& window, const Shape& places, size_t axis) {
  Shape shape(window.size.begin(), window.size.end());
  shape.insert(shape.end(), places.begin(), places.end());
  const Formula tap(b, ops::positions(b, shape, static_cast<int>(axis)));
  const Formula place(b, ops::positions(b, shape, static_cast<int>(places.size() + axis)));
  return {b, b.broadcast(tap * b.size_value(window.dilation[axis]) + place * b.size_value(window.stride[axis]) -
                             b.size_value(window.pad_before[axis]),
                         shape)};
}

Results col2im(const Call& c) {
  Value columns = c.with_rank(0, 3);
  const Integers image = c.known_integers(1);
  const Window window = explicit_window(c, c.known_integers(2));
  const Size taps = element_count(Shape(window.size.begin(), window.size.end()));
  Shape padded = {columns->dim(0), floor_div(columns->dim(1), taps)}, places;
  Window unpadded = window;
  for (size_t i = 0; i < window.size.size(); ++i) {
    padded.push_back(window.pad_before[i] + image.at(i) + window.pad_after[i]);
    places.push_back(floor_div(padded.back() - ops::extent(window, i), window.stride[i]) + 1);
    unpadded.pad_before[i] = 0;
  }
  std::vector<Value> indices;
  for (size_t i = 0; i < places.size(); ++i) indices.push_back(tap_coordinates(c.b, unpadded, places, i));
  Shape blocks = {padded[0], padded[1]};
  blocks.insert(blocks.end(), indices.at(0)->shape.begin(), indices[0]->shape.end());
  Value y = c.b.scatter(c.b.full(padded, false, columns->dtype), 2, indices, c.constraints.reshape(columns, blocks),
                        OutOfRange::Error, Reduction::Sum);
  for (size_t i = 0; i < places.size(); ++i) y = c.b.slice(y, static_cast<int>(i) + 2, window.pad_before[i], image[i]);
  return y;
}

Results deform_conv(const Call& c) {
  Builder& b = c.b;
  const Window window = window_of(c, c[0], taps_of(c[1]));
  Value x = c.wide(0), offsets = c.with_rank(2, x->rank());
  const int64_t groups = c.count("group", 1), offset_groups = c.count("offset_group", 1), axes = x->rank() - 2;
  const Shape places(offsets->shape.begin() + 2, offsets->shape.end());
  const Size batch = x->dim(0), samples = batch * offset_groups, area = element_count(places);
  const Size taps = element_count(Shape(window.size.begin(), window.size.end()));
  offsets = c.constraints.reshape(c.wide(2), {samples, taps, axes, area});
  std::vector<Value> points;
  for (int axis = 0; axis < axes; ++axis) {
    Value base = b.reshape(tap_coordinates(b, window, places, axis).to(x->dtype), {taps, area});
    points.push_back(b.add(ops::remove_axes(b, b.slice(offsets, 2, axis, 1), {2}), base));
  }
  Value images = ops::reshape_axes(b, x, 0, 2, {samples, floor_div(x->dim(1), offset_groups)});
  Value columns = ops::sample(b, images, points, ops::Interpolation::Linear, ops::Outside::Zeros);
  if (c.optional(4) != nullptr) columns = b.mul(columns, c.constraints.reshape(c.wide(4), {samples, 1, taps, area}));
  const Size depth = c[1]->dim(1) * taps;
  Value y = b.matmul(b.reshape(c.wide(1), {groups, floor_div(c[1]->dim(0), groups), depth}),
                     c.constraints.reshape(columns, {batch, groups, depth, area}));
  y = ops::reshape_axes(b, ops::reshape_axes(b, y, 3, 4, places), 1, 3, {c[1]->dim(0)});
  return with_bias(b, to_channels_last(b, b.cast(y, c[0]->dtype)), c.optional(3));
}

Results causal_conv_with_state(const Call& c) {
  Value x = c.with_rank(0, 3), filter = c.with_rank(1, 3);
  const Window window{taps_of(filter), {1}, {c.count("dilation", 1)}, {0}, {0}};
  const int64_t history = ops::extent(window, 0) - 1;
  Value all = c.optional(3) != nullptr ? join(c, {c[3], x}, 2) : c.b.pad(x, c.b.scalar(0.0, x->dtype), 2, history, 0);
  Value state = c.b.slice(all, 2, x->dim(2), history);
  if (x->dim(2) == 0) return {x, state};
  Value y = c.b.convolution(to_channels_last(c.b, all), to_channels_last(c.b, filter), window, filter->dim(0).value());
  y = with_bias(c.b, y, c.optional(2));
  return {c.choice("activation", {"none", "silu", "swish"}) == 0 ? y : c.b.map(Function::Silu, {y}), state};
}

}  // namespace

Value convolve(const Call& c, Value x, Value filter, Value bias) {
  const Window window = window_of(c, x, taps_of(filter));
  const int64_t groups = c.count("group", 1);
  if (!x->dim(1).is_constant()) x = c.constraints.conform(x, 1, filter->dim(1) * groups);
  Value y = c.b.convolution(to_channels_last(c.b, x), to_channels_last(c.b, filter), window, groups);
  // ONNX Runtime too refuses an image that is smaller than the window.
  for (int axis = 1; axis < y->rank() - 1; ++axis) c.constraints.require_positive(y->dim(axis));
  return with_bias(c.b, y, bias);
}

Rules image_rules() {
  return {
      {"Conv", [](const Call& c) -> Results { return convolve(c, c[0], c[1], c.optional(2)); }},
      {"ConvTranspose", conv_transpose},
      {"DeformConv", deform_conv},
      {"CausalConvWithState", causal_conv_with_state},
      {"AveragePool", average_pool},
      {"MaxPool", max_pool},
      {"LpPool", lp_pool},
      {"MaxUnpool", max_unpool},
      {"GlobalAveragePool", global_pool<ops::adaptive_average_pool>},
      {"GlobalMaxPool", global_pool<ops::adaptive_max_pool>},
      {"GlobalLpPool",
       [](const Call& c) -> Results {
         return ops::vector_norm(c.b, c[0], ops::axis_range(2, c[0]->rank()), static_cast<double>(c.count("p", 2)));
       }},
      {"Col2Im", col2im},
  };
}

}  // namespace tensorweld::from_onnx
