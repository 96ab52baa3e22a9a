// The builder's sources, element-wise operations, views and data movement.
#include "ops/builder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/element.h"
#include "ops/checks.h"

namespace tensorweld {
namespace {

template <class T>
std::vector<std::byte> bytes_of(T value) {
  std::vector<std::byte> bytes(sizeof value);
  std::memcpy(bytes.data(), &value, sizeof value);
  return bytes;
}

void require_sizes(std::string_view operation, const Shape& shape) {
  if (std::ranges::any_of(shape, [](const Size& size) { return size.max() < 0; })) {
    throw UserError("{}: expected sizes that are not negative, got {}", operation, to_string(shape));
  }
}

void require_domain(const FunctionInfo& function, DType dtype) {
  const auto refuse = [&](std::string_view expected) {
    throw UserError("{}: expected {} operands, got {}", function.name, expected, dtype);
  };
  if (function.domain == Domain::Number && dtype == DType::Bool) refuse("integer or floating-point");
  if (function.domain == Domain::Float && !is_float(dtype)) refuse("floating-point");
  if (function.domain == Domain::Bits && is_float(dtype)) refuse("integer or bool");
}

/// Broadcasts the indices to one shape, and gives the shape of what they select.
Shape align_indices(Builder& builder, std::string_view operation, Value x, int axis, std::vector<Value>& indices) {
  const int count = static_cast<int>(indices.size());
  if (count == 0 || axis + count > x->rank()) {
    throw UserError("{}: expected 1 to {} indices from axis {} of shape {}, got {}", operation, x->rank() - axis, axis,
                    to_string(x->shape), count);
  }
  Shape common;
  for (Value index : indices) {
    if (!is_integer(index->dtype)) throw UserError("{}: expected integer indices, got {}", operation, index->dtype);
    common = broadcast_shapes(operation, common, index->shape);
  }
  for (Value& index : indices) index = builder.broadcast(index, common);
  common.insert(common.begin(), x->shape.begin(), x->shape.begin() + axis);
  common.insert(common.end(), x->shape.begin() + axis + count, x->shape.end());
  return common;
}

}  // namespace

Value Builder::constant(DType dtype, Shape shape, std::vector<std::byte> bytes) {
  require_sizes("constant", shape);
  const int64_t expected = element_count(shape).value() * byte_size(dtype);
  if (std::cmp_not_equal(expected, bytes.size())) {
    throw UserError("constant: expected {} bytes for {} {}, got {}", expected, dtype, to_string(shape), bytes.size());
  }
  return emit(op::Constant{std::move(bytes)}, {}, dtype, std::move(shape));
}

Value Builder::scalar(Scalar value, DType dtype) {
  return constant(dtype, {}, with_element(dtype, [&]<class T>(T) {
                    return bytes_of(std::visit([](auto number) { return convert<T>(number); }, value));
                  }));
}

Value Builder::full(const Shape& shape, Scalar value, DType dtype) { return broadcast(scalar(value, dtype), shape); }

Value Builder::iota(const Size& count) {
  require_sizes("iota", {count});
  return emit(op::Iota{}, {}, DType::Int64, {count});
}

Value Builder::size_value(const Size& size) {
  return size.is_constant() ? scalar(size.value(), DType::Int64) : emit(op::SizeValue{size}, {}, DType::Int64, {});
}

Value Builder::identity(Reduction reduction, DType dtype) {
  return constant(dtype, {}, with_element(dtype, [&]<class T>(T) { return bytes_of(identity_of<T>(reduction)); }));
}

Value Builder::map(Function function, std::vector<Value> operands) {
  const FunctionInfo& about = info(function);
  if (std::cmp_not_equal(operands.size(), about.operands)) {
    throw UserError("{}: expected {} operands, got {}", about.name, about.operands, operands.size());
  }
  if (function == Function::Where && operands[0]->dtype != DType::Bool) {
    throw UserError("where: expected a bool condition, got {}", operands[0]->dtype);
  }
  require_same_dtype(about.name, std::span(operands).subspan(function == Function::Where ? 1 : 0));
  const DType dtype = operands.back()->dtype;
  require_domain(about, dtype);
  Shape shape;
  for (Value operand : operands) shape = broadcast_shapes(about.name, shape, operand->shape);
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return emit(op::Map{function}, std::move(operands), about.gives_bool ? DType::Bool : dtype, std::move(shape));
}

Value Builder::cast(Value x, DType dtype) { return x->dtype == dtype ? x : emit(op::Cast{}, {x}, dtype, x->shape); }

Value Builder::reshape(Value x, Shape shape) {
  if (shape == x->shape) return x;
  require_sizes("reshape", shape);
  const Size surplus = element_count(shape) - x->elements();
  if (surplus.min() > 0 || surplus.max() < 0) {
    throw UserError("reshape: expected a shape with the {} elements of {}, got {}", x->elements(), to_string(x->shape),
                    to_string(shape));
  }
  return emit(op::Reshape{}, {x}, x->dtype, std::move(shape));
}

Value Builder::transpose(Value x, std::vector<int> order) {
  std::vector<int> unchanged(x->rank());
  std::iota(unchanged.begin(), unchanged.end(), 0);
  for (int& axis : order) axis = checked_axis("transpose", axis, x->rank());
  if (order == unchanged) return x;
  if (!std::ranges::is_permutation(order, unchanged)) {
    throw UserError("transpose: expected each axis of {} once, got {}", to_string(x->shape), order);
  }
  Shape shape;
  for (int axis : order) shape.push_back(x->dim(axis));
  return emit(op::Transpose{std::move(order)}, {x}, x->dtype, std::move(shape));
}

Value Builder::swap_axes(Value x, int first, int second) {
  std::vector<int> order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[checked_axis("transpose", first, x->rank())], order[checked_axis("transpose", second, x->rank())]);
  return transpose(x, std::move(order));
}

Value Builder::broadcast(Value x, const Shape& shape) {
  if (shape == x->shape) return x;
  require_sizes("broadcast", shape);
  if (broadcast_shapes("broadcast", x->shape, shape) != shape) {
    throw UserError("broadcast: expected a shape to which {} stretches, got {}", to_string(x->shape), to_string(shape));
  }
  return emit(op::Broadcast{}, {x}, x->dtype, shape);
}

Value Builder::slice(Value x, int axis, const Size& start, const Size& count, int64_t step) {
  axis = checked_axis("slice", axis, x->rank());
  const auto is_outside = [&](const Size& index) { return index.max() < 0 || (index - x->dim(axis)).min() >= 0; };
  if (step == 0 || count.max() < 0 ||
      (count.min() > 0 && (is_outside(start) || is_outside(start + (count - 1) * step)))) {
    throw UserError("slice: expected elements inside axis {} of {}, got {} from {} in steps of {}", axis,
                    to_string(x->shape), count, start, step);
  }
  if (count == 1) step = 1;
  if (start == 0 && step == 1 && count == x->dim(axis)) return x;
  Shape shape = x->shape;
  shape[axis] = count;
  return emit(op::Slice{axis, start, step}, {x}, x->dtype, std::move(shape));
}

Value Builder::concat(std::vector<Value> parts, int axis) {
  if (parts.empty()) throw UserError("concat: expected at least one tensor, got none");
  require_same_dtype("concat", parts);
  const Value first = parts[0];
  axis = checked_axis("concat", axis, first->rank());
  Shape shape = first->shape;
  Size total;
  for (Value part : parts) {
    if (part->rank() == first->rank()) shape[axis] = part->dim(axis);
    if (part->shape != shape) {
      throw UserError("concat: expected shapes that differ only in axis {}, got {} and {}", axis,
                      to_string(first->shape), to_string(part->shape));
    }
    total += part->dim(axis);
  }
  shape[axis] = total;
  std::erase_if(parts, [&](Value part) { return part->dim(axis) == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts[0];
  return emit(op::Concat{axis}, std::move(parts), first->dtype, std::move(shape));
}

Value Builder::pad(Value x, Value fill, int axis, const Size& before, const Size& after, int64_t spacing) {
  axis = checked_axis("pad", axis, x->rank());
  require_same_dtype("pad", x, fill);
  if (fill->rank() != 0) throw UserError("pad: expected a fill of rank 0, got shape {}", to_string(fill->shape));
  if (before.max() < 0 || after.max() < 0 || spacing < 1) {
    throw UserError("pad: expected padding of at least 0 and a spacing of at least 1, got {} before, {} after and {}",
                    before, after, spacing);
  }
  if (before == 0 && after == 0 && spacing == 1) return x;
  Shape shape = x->shape;
  shape[axis] = before + (spacing == 1 ? x->dim(axis) : max((x->dim(axis) - 1) * spacing + 1, 0)) + after;
  return emit(op::Pad{axis, before, spacing}, {x, fill}, x->dtype, std::move(shape));
}

Value Builder::gather(Value x, int axis, std::vector<Value> indices, OutOfRange out_of_range) {
  axis = checked_axis("gather", axis, x->rank());
  Shape shape = align_indices(*this, "gather", x, axis, indices);
  indices.insert(indices.begin(), x);
  return emit(op::Gather{axis, out_of_range}, std::move(indices), x->dtype, std::move(shape));
}

Value Builder::scatter(Value x, int axis, std::vector<Value> indices, Value updates, OutOfRange out_of_range,
                       std::optional<Reduction> combine) {
  axis = checked_axis("scatter", axis, x->rank());
  require_same_dtype("scatter", x, updates);
  const Shape selected = align_indices(*this, "scatter", x, axis, indices);
  indices.insert(indices.begin(), {x, broadcast(updates, selected)});
  return emit(op::Scatter{axis, out_of_range, combine}, std::move(indices), x->dtype, x->shape);
}

std::optional<double> uniform_value(Value x) {
  while (x->is_view()) x = x->inputs[0];
  const auto* constant = x->as<op::Constant>();
  if (constant == nullptr || x->elements() != 1) return std::nullopt;
  return with_element(x->dtype, [&](auto element) {
    std::memcpy(&element, constant->bytes.data(), sizeof element);
    return convert<double>(element);
  });
}

}  // namespace tensorweld
