#include "passes/indices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/patterns.h"
#include "passes/views.h"

namespace tensorweld {
namespace {

/// A constant that is small enough for sums of a few to be exact.
std::optional<int64_t> small_integer(Value x) {
  const std::optional<double> value = uniform_value(x);
  if (!value || std::abs(*value) > 0x1p40) return std::nullopt;
  return static_cast<int64_t>(*value);
}

struct Range {
  Size least, most;
};

/// `depth` limits how many sums are followed.
std::optional<Range> range_of(Value x, int depth = 3) {
  if (x->dtype != DType::Int64) return std::nullopt;
  if (const auto value = small_integer(x)) return Range{*value, *value};
  while (x->is_view()) x = x->inputs[0];
  if (x->is<op::Iota>()) return Range{0, x->dim(0) - 1};
  if (const auto* size = x->as<op::SizeValue>()) return Range{size->size, size->size};
  if (!x->is(Function::Add) || depth == 0) return std::nullopt;
  const auto a = range_of(x->inputs[0], depth - 1);
  const auto b = range_of(x->inputs[1], depth - 1);
  if (!a || !b) return std::nullopt;
  return Range{a->least + b->least, a->most + b->most};
}

/// An index that counts from `start` along one of its axes and is constant along the others.
struct Ramp {
  Size start, count;
  int axis;  ///< -1 if `count` is 1.
};

std::optional<Ramp> ramp_of(Value index) {
  if (const auto value = small_integer(index)) return Ramp{*value, 1, -1};
  Value source = unbroadcast(index);
  const Shape shape = views::aligned_shape(source, index->rank());
  if (source->is<op::Reshape>()) source = source->inputs[0];
  if (!source->is<op::Iota>()) return std::nullopt;
  const Size& count = source->dim(0);
  if (count == 1) return Ramp{0, 1, -1};
  const auto axis = std::ranges::find(shape, count);
  if (axis == shape.end() || std::ranges::count(shape, Size(1)) != std::ssize(shape) - 1) return std::nullopt;
  return Ramp{0, count, static_cast<int>(axis - shape.begin())};
}

}  // namespace

std::optional<bool> decide_comparison(Function function, Value a, Value b) {
  if (function != Function::Less && function != Function::LessEqual) return std::nullopt;
  const auto left = range_of(a);
  const auto right = range_of(b);
  if (!left || !right) return std::nullopt;
  const int64_t gap = function == Function::Less ? 1 : 0;
  if ((right->least - left->most).min() >= gap) return true;
  if ((right->most - left->least).max() < gap) return false;
  return std::nullopt;
}

Value gather_as_views(Builder& b, const Node& gather, std::span<const Value> inputs) {
  const int first = gather.as<op::Gather>()->axis;
  Value x = inputs[0];
  Shape shape = gather.shape;
  std::fill_n(shape.begin() + first, inputs[1]->rank(), 1);
  std::vector<int> destinations;
  for (Value index : inputs.subspan(1)) {
    const int axis = first + static_cast<int>(destinations.size());
    const std::optional<Ramp> ramp = ramp_of(index);
    if (!ramp || ramp->start.min() < 0 || (x->dim(axis) - ramp->start - ramp->count).min() < 0) return nullptr;
    if (ramp->axis >= 0) {
      if (std::ranges::count(destinations, ramp->axis) != 0) return nullptr;
      shape[first + ramp->axis] = ramp->count;
    }
    destinations.push_back(ramp->axis);
    x = views::slice(b, x, axis, ramp->start, ramp->count, 1);
  }
  std::vector<int> order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(std::span(order).subspan(first, destinations.size()), {},
                           [&](int axis) { return destinations[axis - first]; });
  return views::broadcast(b, views::reshape(b, views::transpose(b, x, order), shape), gather.shape);
}

}  // namespace tensorweld
