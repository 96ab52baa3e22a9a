// Views, padding, joining and indexing.
#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "frontend/webnn/rules.h"
#include "ops/movement.h"

namespace tensorweld::webnn {
namespace {

/// The specification's bound on the tensors that are joined or split.
constexpr int64_t kMaxParts = 8192;

const Limits kTriangular = single_input(kAny, 2);
const Limits kConcat{{{"inputs", kAny, 1}}, {{"output", kSame, 1}}};
const Limits kSplit{{{"input", kAny, 1}}, {{"outputs", kSame, 1}}};
const Limits kGather{{{"input", kAny, 1}, {"indices", kIndices}}, {{"output"}}};
const Limits kGatherElements{{{"input", kAny, 1}, {"indices", kIndices, 1}}, {{"output", kSame, 1}}};
const Limits kGatherND{{{"input", kAny, 1}, {"indices", kIndices, 1}}, {{"output"}}};
const Limits kScatterElements{{{"input", kAny, 1}, {"indices", kIndices, 1}, {"updates", kSame, 1}},
                              {{"output", kSame, 1}}};
const Limits kScatterND{{{"input", kAny, 1}, {"indices", kIndices, 1}, {"updates"}}, {{"output", kSame, 1}}};
const Limits kShape{{{"input", kAny}}, {{"output", set_of(Type::Int64), 1, 1}}};

void check_parts(int64_t count) {
  if (count < 1 || count > kMaxParts) fail("expected 1 to {} tensors, got {}", kMaxParts, count);
}

Value reshape(Call& c) {
  Value result = c.b.reshape(c.input(), c.shape("newShape"));
  c.require_at_least(result->elements(), c.input()->elements(), "a number of elements");
  c.require_at_least(c.input()->elements(), result->elements(), "a number of elements");
  return result;
}

Value transpose(Call& c) {
  const std::vector<int> axes = ops::axis_range(0, c.input()->rank());
  return c.b.transpose(c.input(), c.axes("permutation", c.input()->rank(), {axes.rbegin(), axes.rend()}));
}

Value reverse(Call& c) {
  Value x = c.input();
  for (const int axis : c.axes("axes", x->rank(), ops::axis_range(0, x->rank()))) x = ops::flip(c.b, x, axis);
  return x;
}

Value tile(Call& c) {
  Value x = c.input();
  const MLIntegers repetitions = c.integers("repetitions", x->rank(), 1);
  for (int axis = 0; axis < x->rank(); ++axis) {
    x = ops::tile(c.b, x, axis, repetitions[axis]);
    check_shape(shape_of(x->shape));
  }
  return x;
}

Value slice(Call& c) {
  Value x = c.input();
  const MLIntegers starts = c.integers("starts", x->rank(), 0);
  const MLIntegers strides = c.integers("strides", x->rank(), 1, 1);
  const Shape sizes = c.shape("sizes");
  if (sizes.size() != starts.size()) fail("expected {} values for sizes, got {}", starts.size(), to_string(sizes));
  for (int axis = 0; axis < x->rank(); ++axis) {
    c.require_at_least(x->dim(axis), sizes[axis] + starts[axis], formatted("a size along axis {}", axis));
    x = c.b.slice(x, axis, starts[axis], ceil_div(sizes[axis], strides[axis]), strides[axis]);
  }
  return x;
}

std::vector<Value> split(Call& c) {
  Value x = c.input();
  const int axis = c.axis(x->rank(), 0);
  Shape sizes;
  if (c.has_list("splits")) {
    for (const int64_t size : c.integers("splits", std::nullopt, 1)) sizes.emplace_back(size);
    check_parts(std::ssize(sizes));
  } else {
    const int64_t count = c.integer("splits", 1);
    check_parts(count);
    sizes.assign(count, floor_div(x->dim(axis), count));
  }
  if (std::accumulate(sizes.begin(), sizes.end(), Size()) != x->dim(axis)) {
    fail("expected parts that add up to the size {} of axis {}, got {}", x->dim(axis), axis, to_string(sizes));
  }
  std::vector<Value> parts;
  Size start;
  for (const Size& size : sizes) {
    parts.push_back(c.b.slice(x, axis, start, size));
    start += size;
  }
  return parts;
}

Value concat(Call& c) {
  const std::vector<Value> parts = c.operands("inputs");
  check_parts(std::ssize(parts));
  return c.b.concat(parts, c.axis(parts[0]->rank()));
}

Value pad(Call& c) {
  Value x = c.input();
  const MLIntegers before = c.integers("beginningPadding", x->rank(), 0);
  const MLIntegers after = c.integers("endingPadding", x->rank(), 0);
  const std::string_view mode = c.choice("mode", {"constant", "edge", "reflection"});
  Value fill = c.like_input(c.number("value").value_or(0.0));
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (mode == "constant") {
      x = c.b.pad(x, fill, axis, before[axis], after[axis]);
    } else {
      const bool reflects = mode == "reflection";
      c.require_at_least(x->dim(axis), 1 + (reflects ? std::max(before[axis], after[axis]) : 0),
                         formatted("a size along axis {}", axis));
      x = ops::pad_border(c.b, x, reflects ? ops::Border::Reflect : ops::Border::Edge, axis, before[axis], after[axis]);
    }
    check_shape(shape_of(x->shape));
  }
  return x;
}

/// Indices into an axis of the input, with the negative ones counted from its end.
Value indices_into(Call& c, int axis, Value indices) {
  c.require_at_least(c.input()->dim(axis), 1, "an indexed axis");
  return ops::wrap_negative(c.b, indices, c.input()->dim(axis));
}

Value gather(Call& c) {
  const int axis = c.axis(c.input()->rank(), 0);
  return c.b.gather(c.input(), axis, {indices_into(c, axis, c.operand("indices"))}, OutOfRange::Clamp);
}

/// Indices with the input's shape, apart from along `axis`.
Value element_indices(Call& c, int axis) {
  Shape shape = c.input()->shape;
  Value indices = c.operand("indices");
  if (axis < indices->rank()) shape[axis] = indices->dim(axis);
  return indices_into(c, axis, c.operand("indices", shape));
}

Value gather_elements(Call& c) {
  const int axis = c.axis(c.input()->rank(), 0);
  return ops::gather_elements(c.b, c.input(), axis, element_indices(c, axis), OutOfRange::Clamp);
}

Value scatter_elements(Call& c) {
  const int axis = c.axis(c.input()->rank(), 0);
  Value indices = element_indices(c, axis);
  return ops::scatter_elements(c.b, c.input(), axis, indices, c.operand("updates", indices->shape), OutOfRange::Clamp,
                               std::nullopt);
}

/// The indices' last axis holds a coordinate for each of the input's first axes.
std::vector<Value> coordinates(Call& c) {
  Value indices = c.operand("indices");
  const int64_t count = indices->dim(-1).value();
  if (count > c.input()->rank()) {
    fail("expected at most {} coordinates in each index, got {}", c.input()->rank(), count);
  }
  std::vector<Value> all;
  for (int axis = 0; axis < count; ++axis) {
    all.push_back(indices_into(c, axis, ops::remove_axes(c.b, c.b.slice(indices, -1, axis, 1), {-1})));
  }
  return all;
}

Value gather_nd(Call& c) { return c.b.gather(c.input(), 0, coordinates(c), OutOfRange::Clamp); }

Value scatter_nd(Call& c) {
  return c.b.scatter(c.input(), 0, coordinates(c), c.operand("updates", gather_nd(c)->shape), OutOfRange::Clamp);
}

Value triangular(Call& c) {
  return ops::triangle(c.b, c.input(), c.flag("upper", true), c.integer("diagonal", -kMaxDimension - 1, 0));
}

Value squeeze(Call& c) {
  Value x = c.input();
  std::vector<int> ones = ops::axis_range(0, x->rank());
  std::erase_if(ones, [&](int axis) { return x->dim(axis) != 1; });
  const std::vector<int> axes = c.axes("axes", x->rank(), ones);
  for (const int axis : axes) {
    if (x->dim(axis) != 1) fail("expected axes of size 1, got axis {} of size {}", axis, x->dim(axis));
  }
  return ops::remove_axes(c.b, x, axes);
}

Value unsqueeze(Call& c) {
  Value x = c.input();
  const int added = c.has("axes") ? static_cast<int>(c.integers("axes", std::nullopt, 0).size()) : 0;
  std::vector<int> axes = c.axes("axes", x->rank() + added, {});
  std::ranges::sort(axes);
  for (const int axis : axes) x = ops::insert_axis(c.b, x, axis);
  return x;
}

Value shape(Call& c) {
  std::vector<Value> sizes;
  for (const Size& size : c.input()->shape) sizes.push_back(c.b.reshape(c.b.size_value(size), {1}));
  return c.b.concat(sizes, 0);
}

const Rule kMovementRules[] = {
    {"concat", kConcat, concat},
    {"expand", kOfAny, [](Call& c) { return c.b.broadcast(c.input(), c.shape("newShape")); }},
    {"gather", kGather, gather},
    {"gatherElements", kGatherElements, gather_elements},
    {"gatherND", kGatherND, gather_nd},
    {"pad", kOfAny, pad},
    {"reshape", kOfAny, reshape},
    {"reverse", kOfAny, reverse},
    {"scatterElements", kScatterElements, scatter_elements},
    {"scatterND", kScatterND, scatter_nd},
    {"slice", kOfAny, slice},
    {"split", kSplit, split},
    {"tile", kOfAny, tile},
    {"transpose", kOfAny, transpose},
    {"triangular", kTriangular, triangular},
    // rustnn's additions to the specification.
    {"shape", kShape, shape},
    {"squeeze", kOfAny, squeeze},
    {"unsqueeze", kOfAny, unsqueeze},
};

}  // namespace

std::span<const Rule> movement_rules() { return kMovementRules; }

}  // namespace tensorweld::webnn
