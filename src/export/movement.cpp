// Operations that move elements.
#include "export/exporter.h"

namespace tensorweld::exporting {
namespace {

Size count_of(const Shape& shape, size_t first, size_t end) {
  return element_count(std::span(shape).subspan(first, end - first));
}

/// `shape` with `sizes` in place of `count` axes from `axis` on.
Shape with_axes(Shape shape, int axis, int count, const Shape& sizes) {
  shape.insert(shape.erase(shape.begin() + axis, shape.begin() + axis + count), sizes.begin(), sizes.end());
  return shape;
}

}  // namespace

Name Exporter::slice(Value node) {
  const auto& [axis, start, step] = *node->as<op::Slice>();
  Value x = node->inputs[0];
  const Size end = start + node->dim(axis) * step;
  // Going backwards may end before the first element, which only an index that counts from the last can say.
  return write_.slice(dense(x), axis, start, step > 0 ? end : min(end - x->dim(axis), -1), step);
}

Name Exporter::pad(Value node) {
  const auto& [axis, before, spacing] = *node->as<op::Pad>();
  Value x = node->inputs[0];
  const Name fill = dense(node->inputs[1]);
  const Shape none(x->rank(), 0);
  const Size length = x->dim(axis) * spacing;
  Name spaced = dense(x);
  if (spacing != 1) {
    spaced = write_.pad(write_.reshape(spaced, with_axes(x->shape, axis + 1, 0, {1})), fill, Shape(x->rank() + 1, 0),
                        with_axes(none, axis + 1, 0, {spacing - 1}));
    spaced = write_.reshape(spaced, with_axes(x->shape, axis, 1, {length}));
  }
  const Size after = node->dim(axis) - before - length;
  const Name padded =
      write_.pad(spaced, fill, with_axes(none, axis, 1, {before}), with_axes(none, axis, 1, {max(after, 0)}));
  return after.min() >= 0 ? padded : write_.slice(padded, axis, 0, node->dim(axis));
}

Name Exporter::padded_image(Value x, const Name& fill, const Window& window) {
  return write_.pad(dense(x), fill, with_axes({0, 0}, 1, 0, window.pad_before),
                    with_axes({0, 0}, 1, 0, window.pad_after));
}

/// `positions` begins with the batch and the number of positions along each spatial axis.
Name Exporter::unfold(Value x, const Name& fill, const Window& window, const Shape& positions) {
  Writer& w = write_;
  const auto spatial = static_cast<int>(window.size.size());
  Name patches = padded_image(x, fill, window);
  Order order(2 * spatial + 2);
  for (int axis = 0; axis < spatial; ++axis) {
    const Size& count = positions[1 + axis];
    const Name starts = w.reshape(w("Mul", {w.iota(count), w.size(window.stride[axis])}), {count, 1});
    const Name offsets = w("Mul", {w.iota(window.size[axis]), w.size(window.dilation[axis])});
    patches = w("Gather", {patches, w("Add", {starts, offsets})}, {{"axis", int64_t{1 + 2 * axis}}});
    order[1 + axis] = 1 + 2 * axis;
    order[1 + spatial + axis] = 2 + 2 * axis;
  }
  order.back() = 2 * spatial + 1;
  return w.transpose(patches, order);
}

/// The index into the axes that `indices` select along, as if they were one.
Name Exporter::flat_index(Value x, int axis, std::span<const Value> indices, OutOfRange out_of_range) {
  Writer& w = write_;
  const Name zero = w.size_value(0);
  const Name beyond = w.size_value(count_of(x->shape, axis, axis + indices.size()));
  Name flat;
  Name is_inside;
  for (Value given : indices) {
    const Size& length = x->dim(axis++);
    Name index = dense(given, DType::Int64);
    if (out_of_range == OutOfRange::Clamp) {
      index = apply(Function::Max, DType::Int64, {index, zero});
      index = apply(Function::Min, DType::Int64, {index, w.size_value(length - 1)});
    } else if (options_.pin_edge_cases) {
      const Name fits = w("And", {w("LessOrEqual", {zero, index}), w("Less", {index, w.size_value(length)})});
      is_inside = is_inside.empty() ? fits : w("And", {is_inside, fits});
    }
    flat = flat.empty() ? index : w("Add", {w("Mul", {flat, w.size_value(length)}), index});
  }
  if (is_inside.empty()) return flat;
  // One index at fault shows in the engine's error as it was given, if it is too large.
  const Name outside = indices.size() == 1 ? apply(Function::Max, DType::Int64, {flat, beyond}) : beyond;
  return w("Where", {is_inside, flat, outside});
}

Name Exporter::gather(Value node) {
  const auto& [axis, out_of_range] = *node->as<op::Gather>();
  Value x = node->inputs[0];
  const std::span indices = std::span(node->inputs).subspan(1);
  const auto count = static_cast<int>(indices.size());
  Name table = dense(x);
  if (count > 1)
    table = write_.reshape(table, with_axes(x->shape, axis, count, {count_of(x->shape, axis, axis + count)}));
  return write_("Gather", {table, flat_index(x, axis, indices, out_of_range)}, {{"axis", int64_t{axis}}});
}

Name Exporter::scatter(Value node) {
  const op::Scatter& op = *node->as<op::Scatter>();
  Value x = node->inputs[0];
  const std::span indices = std::span(node->inputs).subspan(2);
  const size_t end = op.axis + indices.size();
  const Size count = indices[0]->elements();
  const Shape table{count_of(x->shape, 0, op.axis), count_of(x->shape, op.axis, end),
                    count_of(x->shape, end, x->rank())};
  const Shape updates = with_axes(table, 1, 1, {count});
  const Name index =
      write_.expand(write_.reshape(flat_index(x, op.axis, indices, op.out_of_range), {count, 1}), updates);
  const auto write = [&](std::optional<Reduction> combine, const std::vector<Name>& operands) {
    static constexpr std::array kReductions = {"add", "mul", "min", "max"};
    const std::string reduction = combine ? kReductions[static_cast<int>(*combine)] : "none";
    return write_("ScatterElements", {operands[0], index, operands[1]},
                  {{"axis", int64_t{1}}, {"reduction", reduction}});
  };
  const std::vector<Name> operands{write_.reshape(dense(x), table), write_.reshape(dense(node->inputs[1]), updates)};
  return write_.reshape(op.combine ? accumulate(*op.combine, x->dtype, operands, write) : write({}, operands),
                        x->shape);
}

Name Exporter::sort(Value node) {
  Writer& w = write_;
  const op::Sort& op = *node->as<op::Sort>();
  Value x = node->inputs[0];
  const Attributes along{{"axis", int64_t{op.axis}}};
  const auto positions = [&](const Name& keys, const Size& count) {
    return w.several(2, "TopK", {keys, w.size(count)}, {along[0], {"largest", int64_t{op.descending}}})[1];
  };
  Name keys = dense(x, x->dtype == DType::Bool ? DType::Int32 : held(x->dtype));
  if (x->dtype == DType::UInt64) keys = w("BitwiseXor", {keys, w.scalar(INT64_MIN, DType::Int64)});
  if (!is_float(x->dtype) || !options_.pin_edge_cases) return positions(keys, node->dim(op.axis));

  // TopK is stable, so a second one can move the NaNs to their end.
  const Name is_nan = w("IsNaN", {keys});
  const Name first = positions(w("Where", {is_nan, w.scalar(0.0, held(x->dtype)), keys}), x->dim(op.axis));
  const Name marks = w("GatherElements", {w.cast(is_nan, DType::Bool, DType::Float32), first}, along);
  return w("GatherElements", {first, positions(marks, node->dim(op.axis))}, along);
}

}  // namespace tensorweld::exporting
