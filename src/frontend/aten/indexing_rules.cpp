// Operators that read or write at positions that a tensor holds.
#include <algorithm>

#include "base/error.h"
#include "frontend/aten/rules.h"
#include "ops/movement.h"
#include "ops/selection.h"
#include "ops/statistics.h"

namespace tensorweld::aten {
namespace {

constexpr OutOfRange kChecked = OutOfRange::Error;

/// PyTorch lets these operators treat a tensor of rank 0 as a vector.
Value with_an_axis(Call& c, Value x) { return x->rank() == 0 ? c.b.reshape(x, {1}) : x; }

/// `x[indices]` as a Gather of neighbouring axes of `x` transposed by `order`.
struct Subscript {
  std::vector<int> order;
  int axis;
  Values indices;
};

/// One for each axis up to the last that is indexed. A mask stands for the coordinates of what it picks.
Values integer_indices(Call& c) {
  Values indices;
  for (Value index : c.tensors("indices")) {
    const bool is_mask = index != nullptr && (index->dtype == DType::Bool || index->dtype == DType::UInt8);
    if (is_mask && index->rank() == 0) throw UserError("expected a mask with at least one axis");
    std::ranges::copy(is_mask ? ops::nonzero_coordinates(c.b, index) : Values{index}, std::back_inserter(indices));
  }
  return indices;
}

Subscript subscript(Call& c) {
  Value x = c.self();
  const Values given = integer_indices(c);
  Subscript result{};
  std::vector<int> indexed;
  std::vector<int> others;
  Shape shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    Value index = axis < std::ssize(given) ? given[axis] : nullptr;
    (index != nullptr ? indexed : others).push_back(axis);
    if (index == nullptr) continue;
    result.indices.push_back(ops::wrap_negative(c.b, index, x->dim(axis)));
    if (shape.size() < index->shape.size()) shape.insert(shape.begin(), index->shape.size() - shape.size(), 1);
    for (int i = 1; i <= index->rank(); ++i) {
      if (index->dim(-i) != 1) shape[shape.size() - i] = index->dim(-i);
    }
  }
  if (indexed.empty()) throw UserError("expected at least one index");
  for (Value& index : result.indices) index = c.b.broadcast(c.fitted(index, shape), shape);
  // Indices that slices separate put their axes first.
  result.axis = indexed.back() - indexed.front() + 1 == std::ssize(indexed) ? indexed.front() : 0;
  result.order = others;
  result.order.insert(result.order.begin() + result.axis, indexed.begin(), indexed.end());
  return result;
}

Value index(Call& c) {
  const auto [order, axis, indices] = subscript(c);
  return c.b.gather(c.b.transpose(c.self(), order), axis, indices, kChecked);
}

/// `x[..., mask] = value`, for a value that is the same at every place that the mask picks. Else null.
Value masked_assignment(Call& c, Value value) {
  const Values given = c.tensors("indices");
  Value mask = given.back();
  if (mask == nullptr || mask->dtype != DType::Bool || std::ranges::count(given, nullptr) + 1 != std::ssize(given)) {
    return nullptr;
  }
  const int trailing = c.self()->rank() - (static_cast<int>(given.size()) - 1) - mask->rank();
  if (value->elements() == 1) value = c.b.reshape(value, {});
  if (value->rank() > trailing) return nullptr;
  if (c.flag("accumulate")) value = c.b.add(c.self(), value);
  return c.b.where(ops::reshape_axes(c.b, mask, mask->rank(), mask->rank(), Shape(trailing, 1)), value, c.self());
}

Value index_put(Call& c) {
  Value values = c.operand("values", c.dtype());
  if (Value assigned = masked_assignment(c, values)) return assigned;
  const auto [order, axis, indices] = subscript(c);
  Value x = c.b.transpose(c.self(), order);
  const Shape shape = c.b.gather(x, axis, indices, kChecked)->shape;
  const int surplus = values->rank() - static_cast<int>(shape.size());
  values = c.b.broadcast(c.fitted(ops::remove_axes(c.b, values, ops::axis_range(0, surplus)), shape), shape);
  const auto combine = c.flag("accumulate") ? std::optional(c.accumulation()) : std::nullopt;
  return c.b.transpose(c.b.scatter(x, axis, indices, values, kChecked, combine), ops::inverse_order(order));
}

Value index_select(Call& c) {
  Value index = with_an_axis(c, c.tensor("index"));
  return c.b.reshape(c.b.gather(with_an_axis(c, c.self()), c.axis("dim"), {index}, kChecked), c.shape());
}

/// Writes whole slices along one axis.
Value write_slices(Call& c, Value index, Value slices, std::optional<Reduction> combine) {
  Value x = with_an_axis(c, c.self());
  Shape shape = x->shape;
  shape[c.axis("dim")] = index->elements();
  return c.b.reshape(
      c.b.scatter(x, c.axis("dim"), {with_an_axis(c, index)}, c.b.broadcast(slices, shape), kChecked, combine),
      c.shape());
}

Value index_add(Call& c) {
  Value slices = c.tensor("source");
  if (c.literal("alpha") != 1) slices = c.b.mul(slices, c.operand("alpha", c.dtype()));
  return write_slices(c, c.tensor("index"), slices, c.accumulation());
}

Value index_fill(Call& c) {
  Value index = ops::wrap_negative(c.b, c.tensor("index"), with_an_axis(c, c.self())->dim(c.axis("dim")));
  return write_slices(c, index, c.operand("value", c.dtype()), std::nullopt);
}

Value gather(Call& c) {
  Value index = with_an_axis(c, c.tensor("index"));
  return c.b.reshape(ops::gather_elements(c.b, with_an_axis(c, c.self()), c.axis("dim"), index, kChecked), c.shape());
}

Value take(Call& c) {
  const Size count = c.self()->elements();
  return c.b.gather(c.b.reshape(c.self(), {count}), 0, {ops::wrap_negative(c.b, c.tensor("index"), count)}, kChecked);
}

Value scatter(Call& c, std::optional<Reduction> combine) {
  Value index = with_an_axis(c, c.tensor("index"));
  if (index->elements() == 0) return c.self();
  Value updates = c.operand(3, c.dtype());
  for (int axis = 0; axis < updates->rank(); ++axis) updates = c.b.slice(updates, axis, 0, index->dim(axis));
  updates = c.b.broadcast(updates, index->shape);
  const auto write = [&](Value x, Value values, std::optional<Reduction> how) {
    return ops::scatter_elements(c.b, x, c.axis("dim"), index, values, kChecked, how);
  };
  Value x = with_an_axis(c, c.self());
  if (combine && c.has("include_self") && !c.flag("include_self")) {
    x = write(x, c.b.broadcast(c.b.identity(*combine, c.dtype()), index->shape), std::nullopt);
  }
  return c.b.reshape(write(x, updates, combine), c.shape());
}

/// Divides each sum by the number of values in it. Integers round down.
Value scatter_mean(Call& c) {
  Value index = with_an_axis(c, c.tensor("index"));
  if (index->elements() == 0) return c.self();
  Value own = c.b.full(with_an_axis(c, c.self())->shape, c.flag("include_self"), DType::Int32);
  Value ones = c.b.full(index->shape, true, DType::Int32);
  Value counts = ops::scatter_elements(c.b, own, c.axis("dim"), index, ones, kChecked, Reduction::Sum);
  const ops::Formula sums = ops::Formula(c.b, scatter(c, c.accumulation())).widened();
  Value divisors = ops::Formula(c.b, c.b.reshape(counts, c.shape())).at_least(1).to(sums->dtype);
  return sums.apply(is_float(c.dtype()) ? Function::Div : Function::FloorDiv, divisors).to(c.dtype());
}

Value scatter_reduce(Call& c) {
  const std::string_view name = c.text("reduce");
  if (name == "sum" || name == "add") return scatter(c, c.accumulation());
  if (name == "prod" || name == "multiply") return scatter(c, c.accumulation(Reduction::Product));
  if (name == "amax") return scatter(c, Reduction::Max);
  if (name == "amin") return scatter(c, Reduction::Min);
  if (name == "mean") return scatter_mean(c);
  throw UserError("expected the reduction sum, prod, mean, amax or amin, got {}", name);
}

Value one_hot(Call& c) {
  const ops::Formula classes(c.b, c.b.iota(c.shape().back()));
  return classes.equals(ops::insert_axis(c.b, c.self(), -1)).to(c.dtype());
}

/// Each place that the mask picks takes the next element of the source.
Value masked_scatter(Call& c) {
  if (c.tensor("source")->elements() == 0) return c.b.broadcast(c.self(), c.shape());
  const auto flat = [&](Value x) { return c.b.reshape(x, {x->elements()}); };
  Value mask = c.b.broadcast(c.tensor("mask"), c.shape());
  const ops::Formula taken(c.b, c.b.scan(Reduction::Sum, c.b.cast(flat(mask), DType::Int64), 0));
  Value values = c.b.gather(flat(c.tensor("source")), 0, {(taken - 1).at_least(0)}, kChecked);
  return c.b.where(mask, c.b.reshape(values, c.shape()), c.self());
}

/// A negative padding index counts from the end if `kWraps`, and otherwise means none.
template <bool kWraps>
Values embedding_bag(Call& c) {
  enum Mode : uint8_t { kSum, kMean, kMax };
  Value indices = c.tensor("indices");
  Value rows = c.b.cast(c.b.gather(c.tensor("weight"), 0, {indices}, kChecked), compute_type(c.dtype()));
  if (c.has("per_sample_weights")) {
    rows = c.b.mul(rows, ops::insert_axis(c.b, c.operand("per_sample_weights", rows->dtype), 1));
  }
  // One more bag takes the padding, and whatever lies past the last offset.
  const Size bags = c.shape()[0];
  Value spare = ops::size_as(c.b, bags, DType::Int64);
  ops::Formula bag(c.b, ops::count_below(c.b, c.operand("offsets", DType::Int64), c.b.iota(indices->dim(0)), true));
  bag = bag - 1;
  if (c.has("padding_idx") && (kWraps || c.integer("padding_idx") >= 0)) {
    Value padding = ops::size_as(c.b, floor_mod(c.size("padding_idx"), c.self()->dim(0)), indices->dtype);
    bag = bag.where(~ops::Formula(c.b, indices).equals(padding), spare);
  }
  const auto collect = [&](Value values, Reduction reduction) {
    Value empty = c.b.broadcast(c.b.identity(reduction, values->dtype), {bags + 1, values->dim(1)});
    return ops::Formula(c.b, c.b.slice(c.b.scatter(empty, 0, {bag}, values, kChecked, reduction), 0, 0, bags));
  };
  const ops::Formula counts = collect(c.b.full({indices->dim(0), 1}, true, rows->dtype), Reduction::Sum);
  if (c.integer("mode") == kMax) return {collect(rows, Reduction::Max).where(counts.above(0), 0).to(c.dtype())};
  const ops::Formula sums = collect(rows, Reduction::Sum);
  return {(c.integer("mode") == kMean ? sums / counts.at_least(1) : sums).to(c.dtype())};
}

constexpr Rule kIndexingRules[] = {
    {"embedding", [](Call& c) { return c.b.gather(c.tensor("weight"), 0, {c.tensor("indices")}, kChecked); }},
    {"embedding_bag embedding_bag.padding_idx", embedding_bag<true>},
    {"_embedding_bag _embedding_bag_forward_only", embedding_bag<false>},
    {"masked_scatter", masked_scatter},
    {"index.Tensor _unsafe_index.Tensor", index},
    {"index_put _unsafe_index_put", index_put},
    {"index_select", index_select},
    {"index_copy", [](Call& c) { return write_slices(c, c.tensor("index"), c.tensor("source"), std::nullopt); }},
    {"index_add", index_add},
    {"index_fill.int_Scalar index_fill.int_Tensor", index_fill},
    {"gather", gather},
    {"take", take},
    {"scatter.src scatter.value", [](Call& c) { return scatter(c, std::nullopt); }},
    {"scatter_add", [](Call& c) { return scatter(c, c.accumulation()); }},
    {"scatter.reduce scatter.value_reduce scatter_reduce.two", scatter_reduce},
    {"one_hot", one_hot},
};

}  // namespace

std::span<const Rule> indexing_rules() { return kIndexingRules; }

}  // namespace tensorweld::aten
