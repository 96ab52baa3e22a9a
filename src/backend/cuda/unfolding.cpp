// Convolutions and pooling as matmuls and reductions.
#include <algorithm>

#include "backend/cuda/families.h"
#include "backend/cuda/indexing.h"
#include "backend/cuda/patches.h"
#include "backend/cuda/rewrites.h"
#include "ops/movement.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace tensorweld::cuda {
namespace {

std::vector<int> channels_last_order(int rank) {
  std::vector<int> order = ops::axis_range(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool is_pointwise(const Window& window) {
  const auto all = [](const auto& values, int wanted) {
    return std::ranges::all_of(values, [&](const auto& value) { return value == wanted; });
  };
  return all(window.size, 1) && all(window.stride, 1) && all(window.pad_before, 0) && all(window.pad_after, 0);
}

Value dense_convolution(Builder& b, Value convolution, Value x, Value filter) {
  Window window = convolution->as<op::Convolution>()->window;
  Value zero = b.scalar(0.0, x->dtype);
  const Size& channels = x->dim(-1);
  const Size& outputs = filter->dim(0);
  Value windows = x;
  if (const std::optional<int64_t> padded = patch_channels(*convolution)) {
    // A line of the window is then whole vectors.
    const int64_t taps = *padded == 4 ? window.size.back() % 2 : 0;
    windows = b.pad(b.unfold(b.pad(x, zero, 3, 0, *padded - channels), zero, window), zero, 4, 0, taps);
    filter = b.pad(b.pad(filter, zero, 3, 0, *padded - channels), zero, 2, 0, taps);
  } else if (channels.is_constant() && channels.value() % 8 != 0 && window.dilation.back() == 1 &&
             !is_pointwise(window)) {
    // With few channels, a line of the window is the longest contiguous run. Padding each to whole vectors lets a
    // kernel tell at compile time which line a vector belongs to.
    const int64_t line = window.size.back() * channels.value();
    window.size.back() = line;
    window.stride.back() *= channels.value();
    window.pad_before.back() *= channels;
    window.pad_after.back() *= channels;
    Shape merged = with_last(x->shape, 1);
    merged[x->rank() - 2] *= channels;
    windows = b.unfold(views::reshape(b, x, merged), zero, window);
    const int64_t padding = -line & (line > 16 && line < 32 ? 31 : 7);
    windows = b.pad(windows, zero, -2, 0, padding);
    filter = b.pad(views::reshape(b, filter, {outputs, *exact_div(filter->elements(), outputs * line), line}), zero, 2,
                   0, padding);
  } else if (!is_pointwise(window)) {
    windows = b.unfold(x, zero, window);
  }
  const Size depth = *exact_div(filter->elements(), outputs);
  return b.matmul_like(convolution, views::reshape(b, windows, with_last(convolution->shape, depth)),
                       views::transpose(b, views::reshape(b, filter, {outputs, depth}), {1, 0}));
}

Value grouped_convolution(Builder& b, Value convolution, Value x, Value filter) {
  const op::Convolution& options = *convolution->as<op::Convolution>();
  const Shape& result = convolution->shape;
  const Size groups = options.groups;
  const Size& inputs = filter->dim(-1);
  const Size outputs = *exact_div(filter->dim(0), groups);
  const Size taps = element_count(Shape(options.window.size.begin(), options.window.size.end()));
  const Size pixels = element_count(with_last(result, 1));
  Value windows = b.unfold(x, b.scalar(0.0, x->dtype), options.window);
  // Groups of a few channels would fill neither a vector nor the tensor cores' narrowest tile.
  if (inputs == 1 || (inputs.max() < 8 && (taps * inputs).max() <= kLongestUnrolled)) {
    const Size terms = taps * inputs;
    windows = b.cast(windows, convolution->dtype);
    filter = b.cast(filter, convolution->dtype);
    windows = views::transpose(b, b.reshape(windows, {pixels, taps, groups, inputs}), {0, 1, 3, 2});
    windows = b.broadcast(views::reshape(b, windows, {pixels, terms, groups, 1}), {pixels, terms, groups, outputs});
    Value products = b.mul(views::reshape(b, windows, {pixels, terms, groups * outputs}),
                           views::transpose(b, views::reshape(b, filter, {groups * outputs, terms}), {1, 0}));
    return b.reshape(b.reduce(Reduction::Sum, products, {1}), result);
  }
  windows = b.transpose(b.reshape(windows, {pixels, taps, groups, inputs}), {2, 0, 1, 3});
  Value products = b.matmul_like(convolution, b.reshape(windows, {groups, pixels, taps * inputs}),
                                 b.swap_axes(b.reshape(filter, {groups, outputs, taps * inputs}), 1, 2));
  return b.reshape(b.swap_axes(products, 0, 1), result);
}

/// Whether it is a large 3x3 convolution of an image in which each pixel has been repeated both ways.
bool reads_doubled_image(Value convolution) {
  // Below this, the kernel that puts the phases in order costs more than they save.
  constexpr int64_t kLeastProducts = int64_t{1} << 28;
  // A filter that is an input is summed anew in each call.
  constexpr int64_t kLeastPixelsForEachSumming = 4096;
  const op::Convolution& options = *convolution->as<op::Convolution>();
  Value x = convolution->inputs[0];
  Value filter = convolution->inputs[1];
  if (options.window != Window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}} || options.groups != 1 ||
      (filter->stage == Stage::Call && element_count(with_last(x->shape, 1)).typical() < kLeastPixelsForEachSumming) ||
      byte_size(x->dtype) == 1 || !is_float(x->dtype) ||
      (convolution->elements() * 9 * x->dim(3)).typical() < kLeastProducts) {
    return false;
  }
  return repeats_along(x, 1, 2) && repeats_along(x, 2, 2);
}

/// Of the doubled image, each window sees 2x2 pixels, by one of four sums of the filter's taps. One convolution of the
/// small image with all four filters takes four ninths of the products.
Value convolution_by_phases(Builder& b, Value convolution, Value x, Value filter) {
  const Size& outputs = filter->dim(0);
  // Along each axis, the sums of neighbouring taps are f0, f0 + f1, f1 + f2 and f2. A phase takes every other one.
  Value zero = b.scalar(0.0, filter->dtype);
  Value padded = b.pad(b.pad(filter, zero, 1, 1, 1), zero, 2, 1, 1);
  const auto shifted = [&](int down, int across) {
    return b.cast(b.slice(b.slice(padded, 1, down, 4), 2, across, 4), compute_type(filter->dtype));
  };
  Value phases = b.cast(b.add(b.add(shifted(0, 0), shifted(0, 1)), b.add(shifted(1, 0), shifted(1, 1))), filter->dtype);
  phases = b.transpose(b.reshape(phases, {outputs, 2, 2, 2, 2, filter->dim(3)}), {2, 4, 0, 1, 3, 5});
  phases = b.reshape(b.slice(b.slice(phases, 0, 1, 2, -1), 1, 1, 2, -1), {4 * outputs, 2, 2, filter->dim(3)});
  for (const int axis : {1, 2}) x = b.slice(x, axis, 0, floor_div(x->dim(axis), 2), 2);
  const Shape places = {x->dim(0), x->dim(1) + 1, x->dim(2) + 1, 4 * outputs};
  const Op small =
      op::Convolution{{{2, 2}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1, convolution->as<op::Convolution>()->tf32};
  Value sums =
      b.cast(dense_convolution(b, b.emit(small, {x, phases}, convolution->dtype, places), x, phases), x->dtype);
  // Place j gives the pixels 2 j - 1 and 2 j.
  Value pixels = b.reshape(b.swap_axes(b.reshape(sums, {places[0], places[1], places[2], 2, 2, outputs}), 2, 3),
                           {places[0], 2 * places[1], 2 * places[2], outputs});
  return b.cast(b.slice(b.slice(pixels, 1, 1, convolution->dim(1)), 2, 1, convolution->dim(2)), convolution->dtype);
}

}  // namespace

Graph unfold_windows(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, Value old) -> Value {
    if (const auto* pool = old->as<op::WindowReduce>()) {
      const auto pooled = [&](Value x) {
        Value windows = r.unfold(x, r.identity(pool->reduction, old->dtype), pool->window);
        return r.reduce(pool->reduction, windows, ops::axis_range(old->rank() - 1, 2 * old->rank() - 3));
      };
      const std::vector<int> to_first = views::inverse(channels_last_order(old->rank()));
      if (old->inputs[0]->op != Op(op::Transpose{channels_last_order(old->rank())}) ||
          !std::ranges::all_of(r.uses().users(old),
                               [&](Value user) { return user->op == Op(op::Transpose{to_first}); })) {
        return r.reshape(pooled(r[old->inputs[0]]), old->shape);
      }
      // Where channels come first before and after, each is an image of its own.
      Value planes = r[old->inputs[0]->inputs[0]];
      Shape images = with_last(old->inputs[0]->shape, 1);
      images[0] *= old->dim(-1);
      Shape result;
      for (const int axis : to_first) result.push_back(old->dim(axis));
      return r.transpose(r.reshape(pooled(r.reshape(planes, images)), result), channels_last_order(old->rank()));
    }
    const auto* convolution = old->as<op::Convolution>();
    if (convolution == nullptr) return nullptr;
    Value x = r[old->inputs[0]];
    Value filter = r[old->inputs[1]];
    if (reads_doubled_image(old)) return convolution_by_phases(r, old, x, filter);
    return convolution->groups == 1 ? dense_convolution(r, old, x, filter) : grouped_convolution(r, old, x, filter);
  });
}

}  // namespace tensorweld::cuda
