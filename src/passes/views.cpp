#include "passes/views.h"

#include <algorithm>
#include <numeric>

namespace tensorweld::views {
namespace {

/// The axes whose size is not 1.
std::vector<int> long_axes(const Shape& shape) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

Shape permuted(const Shape& shape, const std::vector<int>& order) {
  Shape result;
  for (int axis : order) result.push_back(shape[axis]);
  return result;
}

/// Long axes before and after a reshape that hold the same elements.
struct AxisGroup {
  std::vector<int> from, to;
};

std::optional<std::vector<AxisGroup>> group_axes(const Shape& from, const Shape& to) {
  const std::vector<int> from_axes = long_axes(from);
  const std::vector<int> to_axes = long_axes(to);
  auto next_from = from_axes.begin();
  auto next_to = to_axes.begin();
  std::vector<AxisGroup> groups;
  while (next_from != from_axes.end() || next_to != to_axes.end()) {
    AxisGroup& group = groups.emplace_back();
    Size before = 1;
    Size after = 1;
    do {
      const bool from_is_behind = next_to == to_axes.end() || before.typical() <= after.typical();
      if (from_is_behind && next_from != from_axes.end()) {
        before *= from[*next_from];
        group.from.push_back(*next_from++);
      } else if (next_to != to_axes.end()) {
        after *= to[*next_to];
        group.to.push_back(*next_to++);
      } else {
        return std::nullopt;
      }
    } while (before != after);
    if (group.from.empty() || group.to.empty()) return std::nullopt;
  }
  return groups;
}

/// Reshapes beneath the Broadcast, unless stretched axes merge with real ones.
Value reshape_broadcast(Builder& b, Value x, const Shape& shape, const std::vector<AxisGroup>& groups) {
  const Shape source = aligned_shape(x->inputs[0], x->rank());
  Shape small = shape;
  for (const AxisGroup& group : groups) {
    const auto stretched = std::ranges::count_if(group.from, [&](int axis) { return source[axis] == 1; });
    if (stretched == 0) continue;
    if (stretched != std::ssize(group.from)) return nullptr;
    for (int axis : group.to) small[axis] = 1;
  }
  return broadcast(b, reshape(b, x->inputs[0], small), shape);
}

/// Reshapes before transposing `stored` by `order`, unless axes merge that are not neighbours in `stored`.
Value reshape_transposed(Builder& b, Value stored, const std::vector<int>& order, const Shape& shape,
                         const std::vector<AxisGroup>& groups) {
  const std::vector<int> stored_axes = long_axes(stored->shape);
  const auto place_of = [&](int axis) { return std::ranges::find(stored_axes, order[axis]) - stored_axes.begin(); };
  std::vector<std::ptrdiff_t> place(shape.size(), -1);
  for (const AxisGroup& group : groups) {
    const auto first = place_of(group.from[0]);
    for (int i = 0; i < std::ssize(group.from); ++i) {
      if (place_of(group.from[i]) != first + i) return nullptr;
    }
    for (int axis : group.to) place[axis] = first;
  }
  // An axis of size 1 stays behind its neighbour, with which it merges if it is there to repeat elements.
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) place[axis] = place[axis - 1];
  }
  std::vector<int> by_place(shape.size());
  std::iota(by_place.begin(), by_place.end(), 0);
  std::ranges::stable_sort(by_place, {}, [&](int axis) { return place[axis]; });
  return transpose(b, reshape(b, stored, permuted(shape, by_place)), inverse(by_place));
}

/// The slice as one of a single part, if it lies within one.
Value slice_concat(Builder& b, Value x, int axis, Size start, const Size& count, int64_t step) {
  const Size reach = (count - 1) * step;
  for (Value part : x->inputs) {
    const auto is_inside = [&](const Size& index) { return index.min() >= 0 && (part->dim(axis) - index).min() > 0; };
    if (is_inside(start) && is_inside(start + reach)) return slice(b, part, axis, start, count, step);
    start = start - part->dim(axis);
  }
  return nullptr;
}

}  // namespace

Shape aligned_shape(Value x, int rank) {
  Shape shape = x->shape;
  shape.insert(shape.begin(), rank - x->rank(), 1);
  return shape;
}

std::vector<int> inverse(const std::vector<int>& order) {
  std::vector<int> result(order.size());
  for (int i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

Value reshape(Builder& b, Value x, const Shape& shape) {
  if (x->shape == shape) return x;
  if (x->is<op::Reshape>()) return reshape(b, x->inputs[0], shape);
  const auto groups = x->is<op::Broadcast, op::Transpose>() ? group_axes(x->shape, shape) : std::nullopt;
  if (!groups) return b.reshape(x, shape);

  Value source = x->inputs[0];
  Value folded = x->is<op::Broadcast>() ? reshape_broadcast(b, x, shape, *groups)
                                        : reshape_transposed(b, source, x->as<op::Transpose>()->order, shape, *groups);
  if (folded == nullptr && x->is<op::Broadcast>() && source->is<op::Transpose>() && source->rank() == x->rank()) {
    const std::vector<int>& order = source->as<op::Transpose>()->order;
    Value repeated = broadcast(b, source->inputs[0], permuted(x->shape, inverse(order)));
    folded = reshape_transposed(b, repeated, order, shape, *groups);
  }
  return folded != nullptr ? folded : b.reshape(x, shape);
}

Value transpose(Builder& b, Value x, const std::vector<int>& order) {
  if (const auto* inner = x->as<op::Transpose>()) {
    std::vector<int> both = order;
    for (int& axis : both) axis = inner->order[axis];
    return transpose(b, x->inputs[0], both);
  }
  const Shape shape = permuted(x->shape, order);
  std::vector<int> moved = order;
  std::erase_if(moved, [&](int axis) { return x->dim(axis) == 1; });
  if (std::ranges::is_sorted(moved)) return reshape(b, x, shape);
  if (x->is<op::Broadcast>()) {
    Value small = reshape(b, x->inputs[0], aligned_shape(x->inputs[0], x->rank()));
    return broadcast(b, transpose(b, small, order), shape);
  }
  return b.transpose(x, order);
}

Value broadcast(Builder& b, Value x, const Shape& shape) {
  if (x->is<op::Broadcast>()) return broadcast(b, x->inputs[0], shape);
  if (aligned_shape(x, static_cast<int>(shape.size())) == shape) return reshape(b, x, shape);
  if (x->is<op::Reshape>()) {
    Value source = x->inputs[0];
    if (source->rank() < x->rank() && aligned_shape(source, x->rank()) == x->shape) return broadcast(b, source, shape);
  }
  return b.broadcast(x, shape);
}

Value slice(Builder& b, Value x, int axis, const Size& start, const Size& count, int64_t step) {
  if (const auto* inner = x->as<op::Slice>(); inner != nullptr && inner->axis == axis) {
    return slice(b, x->inputs[0], axis, inner->start + start * inner->step, count, step * inner->step);
  }
  if (const auto* inner = x->as<op::Transpose>()) {
    return transpose(b, slice(b, x->inputs[0], inner->order[axis], start, count, step), inner->order);
  }
  if (x->is<op::Broadcast>()) {
    Value source = x->inputs[0];
    const int source_axis = axis - (x->rank() - source->rank());
    if (source_axis >= 0 && source->dim(source_axis) != 1) source = slice(b, source, source_axis, start, count, step);
    Shape shape = x->shape;
    shape[axis] = count;
    return broadcast(b, source, shape);
  }
  if (const auto* concat = x->as<op::Concat>(); concat != nullptr && concat->axis == axis) {
    if (Value within = slice_concat(b, x, axis, start, count, step)) return within;
  }
  if (x->is<op::Iota>() && start == 0 && step == 1) return b.iota(count);
  return b.slice(x, axis, start, count, step);
}

Value apply(Builder& b, const Node& view, Value x) {
  if (const auto* op = view.as<op::Transpose>()) return transpose(b, x, op->order);
  if (const auto* op = view.as<op::Slice>()) return slice(b, x, op->axis, op->start, view.dim(op->axis), op->step);
  return view.is<op::Reshape>() ? reshape(b, x, view.shape) : broadcast(b, x, view.shape);
}

}  // namespace tensorweld::views
