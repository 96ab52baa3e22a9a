// Operators that make, convert, rearrange, cut and join tensors.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "frontend/aten/rules.h"
#include "ops/movement.h"

namespace tensorweld::aten {
namespace {

using ops::Formula;

Value filled(Call& c, Call::Key value) { return c.b.broadcast(c.operand(value, c.dtype()), c.shape()); }

Value arange(Call& c) {
  const DType working = is_float(c.dtype()) ? DType::Float64 : DType::Int64;
  const auto is_whole = [&](Call::Key key) {
    return !c.literal(key) || *c.literal(key) == std::trunc(*c.literal(key));
  };
  const DType dtype =
      !c.is_tensor("start") && !c.is_tensor("step") && is_whole("start") && is_whole("step") ? DType::Int64 : working;
  Formula values(c.b, c.b.cast(c.b.iota(c.shape()[0]), dtype));
  if (c.has("step") && c.literal("step") != 1) values = values * c.operand("step", dtype);
  if (c.has("start") && c.literal("start") != 0) values = values + c.operand("start", dtype);
  return values.to(c.dtype());
}

/// A position on an axis of `size`, where a negative one counts from the end.
Size position(const Size& index, const Size& size) {
  if (index.min() < 0 && index.max() > 0) return index + is_less(index, 0) * size;
  return index.min() < 0 ? index + size : index;
}

Size slice_start(Call& c) {
  const Size& size = c.self()->dim(c.axis("dim"));
  return c.has("start") ? min(max(position(c.size("start"), size), 0), size) : 0;
}

Value slice(Call& c) {
  const int axis = c.axis("dim");
  const int64_t step = c.has("step") ? c.integer("step") : 1;
  Size count = c.shape()[axis];
  if (c.data.is_open(count)) {
    const Size& size = c.self()->dim(axis);
    const bool has_end = c.has("end") && c.size("end").min() < Size::kUnbounded;
    count = ceil_div(max((has_end ? min(position(c.size("end"), size), size) : size) - slice_start(c), 0), step);
  } else if (c.data.is_from_data(c.self()->dim(axis)) || c.data.is_from_data(slice_start(c) + count)) {
    const Size last = slice_start(c) + (count - 1) * step;
    c.b.require(max(is_equal(count, 0), is_less(last, c.self()->dim(axis))), "a slice is out of range");
  }
  return c.b.slice(c.self(), axis, count == 0 ? 0 : slice_start(c), count, step);
}

Size selected(Call& c) {
  const Size& size = c.self()->dim(c.axis("dim"));
  Size index = position(c.size("index"), size);
  if (c.data.is_from_data(index) || c.data.is_from_data(size)) {
    c.b.require(min(is_less(-1, index), is_less(index, size)), "an index is out of range");
  }
  return index;
}

Value select(Call& c) {
  const int axis = c.axis("dim");
  if (Value index = c.data.tensor_of(c.size("index"))) {
    return c.b.gather(c.self(), axis, {ops::wrap_negative(c.b, index, c.self()->dim(axis))}, OutOfRange::Error);
  }
  return c.b.reshape(c.b.slice(c.self(), axis, selected(c), 1), c.shape());
}

Values split(Call& c) {
  const int axis = c.axis("dim");
  Values parts;
  Size start = 0;
  for (size_t i = 0; i < c.result_count(); ++i) {
    parts.push_back(c.b.slice(c.self(), axis, start, c.shape(i)[axis]));
    start += c.shape(i)[axis];
  }
  return parts;
}

Values unbind(Call& c) {
  Values parts;
  for (size_t i = 0; i < c.result_count(); ++i) {
    parts.push_back(c.b.reshape(c.b.slice(c.self(), c.axis("dim"), static_cast<int64_t>(i), 1), c.shape(i)));
  }
  return parts;
}

Value join(Call& c, bool stack) {
  const int axis = ops::axis_index(c.integer("dim"), static_cast<int>(c.shape().size()));
  Values parts;
  for (Value part : c.tensors(0)) {
    // An empty operand may have another rank.
    if (part->elements() == 0) continue;
    parts.push_back(c.b.cast(stack ? ops::insert_axis(c.b, part, axis) : part, c.dtype()));
  }
  return c.b.concat(parts, axis);
}

Value repeat(Call& c) {
  Shape counts = c.sizes(1);
  counts.insert(counts.begin(), c.shape().size() - counts.size(), 1);
  Value x = ops::reshape_axes(c.b, c.self(), 0, 0, Shape(counts.size() - c.self()->rank(), 1));
  for (int axis = 0; axis < x->rank(); ++axis) x = ops::tile(c.b, x, axis, counts[axis]);
  return x;
}

Value flat(Call& c) { return c.b.reshape(c.self(), {c.self()->elements()}); }

Value repeat_interleave(Call& c) {
  return ops::repeat_elements(c.b, c.has("dim") ? c.self() : flat(c), c.has("dim") ? c.axis("dim") : 0, c.size(1));
}

Value flip(Call& c) {
  Value x = c.self();
  for (const int axis : c.axes("dims")) x = ops::flip(c.b, x, axis);
  return x;
}

Value roll(Call& c) {
  const Shape shifts = c.sizes("shifts");
  const std::vector<int> axes = c.axes("dims");
  if (axes.empty()) return c.b.reshape(ops::roll(c.b, flat(c), 0, shifts.at(0)), c.shape());
  Value x = c.self();
  for (size_t i = 0; i < axes.size(); ++i) x = ops::roll(c.b, x, axes[i], shifts.at(i));
  return x;
}

Value reverse_axes(Call& c) {
  std::vector<int> order = ops::axis_range(0, c.self()->rank());
  std::ranges::reverse(order);
  return c.b.transpose(c.self(), order);
}

/// Pads with the value argument if there is no `border`.
Value pad(Call& c, std::optional<ops::Border> border) {
  const Shape amounts = c.sizes(1);
  Value fill = c.has("value") ? c.operand("value", c.dtype()) : c.b.scalar(false, c.dtype());
  Value x = c.self();
  for (size_t i = 0; i < amounts.size(); i += 2) {
    const int axis = x->rank() - 1 - static_cast<int>(i / 2);
    x = border ? ops::pad_border(c.b, x, *border, axis, amounts[i], amounts[i + 1])
               : ops::pad_constant(c.b, x, fill, axis, amounts[i], amounts[i + 1]);
  }
  return x;
}

Value pad_by_mode(Call& c) {
  const std::string_view mode = c.text("mode");
  if (mode == "reflect") return pad(c, ops::Border::Reflect);
  if (mode == "replicate") return pad(c, ops::Border::Edge);
  return pad(c, mode == "circular" ? std::optional(ops::Border::Wrap) : std::nullopt);
}

Value diagonal(Call& c) {
  const int first = c.axis("dim1");
  const int second = c.axis("dim2");
  std::vector<int> order = ops::axis_range(0, c.self()->rank());
  std::erase_if(order, [&](int axis) { return axis == first || axis == second; });
  order.insert(order.end(), {first, second});
  Value matrices = c.b.transpose(c.self(), order);
  const int64_t offset = c.integer("offset");
  const int64_t columns = matrices->dim(-1).value();
  Value rows = ops::reshape_axes(c.b, matrices, matrices->rank() - 2, matrices->rank(), {matrices->dim(-2) * columns});
  return c.b.slice(rows, -1, offset >= 0 ? offset : -offset * columns, c.shape().back(), columns + 1);
}

/// Tensor.unfold: windows along one axis, with the offset within a window as a new last axis.
Value windows(Call& c) {
  if (c.self()->rank() == 0) return c.b.reshape(c.self(), c.shape());
  const int axis = c.axis("dimension");
  const Shape table{c.shape()[axis], c.shape().back()};
  Value index =
      Formula(c.b, ops::positions(c.b, table, 0)) * c.operand("step", DType::Int64) + ops::positions(c.b, table, 1);
  return ops::move_axis(c.b, c.b.gather(c.self(), axis, {index}, OutOfRange::Clamp), axis + 1, -1);
}

/// as_strided. Beyond the schema's arguments it is given the tensor's own `order` in memory and `offset`.
Value restride(Call& c) {
  if (!c.has("order")) throw UserError("expected a dense tensor, got one with gaps or overlaps");
  const Shape strides = c.sizes("stride");
  const Size start = c.has("storage_offset") ? c.size("storage_offset") - c.size("offset") : 0;
  Size last = start;
  for (size_t axis = 0; axis < strides.size(); ++axis) last = last + (c.shape()[axis] - 1) * strides[axis];
  if (start.typical() < 0 || last.typical() >= c.self()->elements().typical()) {
    throw UserError("it reads memory outside the tensor that it is given");
  }
  Formula index(c.b, ops::size_as(c.b, start, DType::Int64));
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    index = index + Formula(c.b, ops::positions(c.b, c.shape(), axis)) * ops::size_as(c.b, strides[axis], DType::Int64);
  }
  Value memory = c.b.reshape(c.b.transpose(c.self(), c.axes("order")), {c.self()->elements()});
  return c.b.gather(memory, 0, {index}, OutOfRange::Error);
}

/// Moves square blocks of pixels out of the channels if `spread`, else into them.
Value shuffle_pixels(Call& c, bool spread) {
  const Size factor = c.size(1);
  const Shape& coarse = spread ? c.self()->shape : c.shape();
  const Size height = coarse[coarse.size() - 2];
  const Size width = coarse.back();
  const Size planes = floor_div(element_count(std::span(coarse).first(coarse.size() - 2)), factor * factor);
  Value blocks = c.b.reshape(
      c.self(), spread ? Shape{planes, factor, factor, height, width} : Shape{planes, height, factor, width, factor});
  const std::vector order{0, 3, 1, 4, 2};
  return c.b.reshape(c.b.transpose(blocks, spread ? order : ops::inverse_order(order)), c.shape());
}

constexpr Rule kViewRules[] = {
    {"zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_strided new_empty_strided "
     "empty_permuted",
     [](Call& c) { return c.b.full(c.shape(), false, c.dtype()); }},
    {"ones ones_like new_ones", [](Call& c) { return c.b.full(c.shape(), true, c.dtype()); }},
    {"full full_like new_full", [](Call& c) { return filled(c, "fill_value"); }},
    {"fill.Scalar fill.Tensor copy", [](Call& c) { return filled(c, 1); }},
    {"scalar_tensor", [](Call& c) { return filled(c, 0); }},
    {"arange arange.start arange.start_step", arange},

    {"clone contiguous detach alias lift_fresh_copy lift_fresh positive resolve_conj resolve_neg to.dtype to.device "
     "to.dtype_layout to.other _to_copy prims.convert_element_type type_as",
     [](Call& c) { return c.operand(0, c.dtype()); }},
    {"view view_as view_copy _unsafe_view reshape reshape_as _reshape_copy flatten.using_ints unflatten.int ravel "
     "squeeze squeeze.dim squeeze.dims unsqueeze",
     [](Call& c) { return c.b.reshape(c.self(), c.shape()); }},
    {"expand expand_as expand_copy broadcast_to", [](Call& c) { return c.b.broadcast(c.self(), c.shape()); }},
    {"permute permute_copy", [](Call& c) { return c.b.transpose(c.self(), c.axes("dims")); }},
    {"transpose.int swapaxes swapdims",
     [](Call& c) { return c.shape().empty() ? c.self() : c.b.swap_axes(c.self(), c.axis(1), c.axis(2)); }},
    {"t numpy_T", reverse_axes},
    {"mT", [](Call& c) { return c.b.swap_axes(c.self(), -2, -1); }},
    {"movedim.int moveaxis.int",
     [](Call& c) { return c.shape().empty() ? c.self() : ops::move_axis(c.b, c.self(), c.axis(1), c.axis(2)); }},

    {"slice.Tensor slice_copy.Tensor narrow", slice},
    {"select.int select_copy.int", select},
    {"slice_scatter",
     [](Call& c) {
       return ops::replace_slice(c.b, c.self(), c.operand("src", c.dtype()), c.axis("dim"), slice_start(c),
                                 c.integer("step"));
     }},
    {"select_scatter",
     [](Call& c) {
       Value part = ops::insert_axis(c.b, c.operand("src", c.dtype()), c.axis("dim"));
       return ops::replace_slice(c.b, c.self(), part, c.axis("dim"), selected(c), 1);
     }},
    {"split.Tensor split.sizes split_with_sizes split_with_sizes_copy unsafe_split.Tensor chunk unsafe_chunk "
     "tensor_split.sections",
     split},
    {"unbind.int", unbind},
    {"diagonal", diagonal},
    {"unfold", windows},
    {"as_strided as_strided_copy", restride},
    {"pixel_shuffle", [](Call& c) { return shuffle_pixels(c, true); }},
    {"pixel_unshuffle", [](Call& c) { return shuffle_pixels(c, false); }},

    {"cat concat concatenate", [](Call& c) { return join(c, false); }},
    {"stack", [](Call& c) { return join(c, true); }},
    {"repeat tile", repeat},
    {"repeat_interleave.self_int", repeat_interleave},
    {"flip", flip},
    {"roll", roll},
    {"triu", [](Call& c) { return ops::triangle(c.b, c.self(), true, c.size("diagonal")); }},
    {"tril", [](Call& c) { return ops::triangle(c.b, c.self(), false, c.size("diagonal")); }},

    {"pad constant_pad_nd", pad_by_mode},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", [](Call& c) { return pad(c, ops::Border::Reflect); }},
    {"replication_pad1d replication_pad2d replication_pad3d", [](Call& c) { return pad(c, ops::Border::Edge); }},
    {"_pad_circular", [](Call& c) { return pad(c, ops::Border::Wrap); }},
};

}  // namespace

std::span<const Rule> view_rules() { return kViewRules; }

}  // namespace tensorweld::aten
