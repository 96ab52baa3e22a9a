// Reductions, products and normalisations.
#include <algorithm>

#include "frontend/webnn/rules.h"
#include "ops/layers.h"
#include "ops/movement.h"
#include "ops/statistics.h"

namespace tensorweld::webnn {
namespace {

using ops::Formula;
using Axes = std::vector<int>;

constexpr Types kPositions = set_of(Type::Int32, Type::Int64);

const Limits kOfSummable = single_input(kSummable);
const Limits kSoftmax = single_input(kFloats, 1);
const Limits kCumulative = single_input(kSummable, 1);
const Limits kArgExtreme{{{"input", kAny, 1}}, {{"output", kPositions}}};
const Limits kMatmul{{{"a", kFloats, 2}, {"b", kSame, 2}}, {{"output", kSame, 2}}};
const Limits kGemm{{{"a", kFloats, 2, 2}, {"b", kSame, 2, 2}, {"c", kSame, 0, 2, kOptional}},
                   {{"output", kSame, 2, 2}}};
const Limits kBatchNorm{{{"input", kFloats, 1},
                         {"mean", kSame, 1, 1},
                         {"variance", kSame, 1, 1},
                         {"scale", kSame, 1, 1, kOptional},
                         {"bias", kSame, 1, 1, kOptional}},
                        {{"output", kSame, 1}}};
const Limits kLayerNorm{
    {{"input", kFloats}, {"scale", kSame, 0, kMaxRank, kOptional}, {"bias", kSame, 0, kMaxRank, kOptional}},
    {{"output"}}};

/// Applies `kReduce` in the compute type.
template <Value (*kReduce)(Builder&, Value, const Axes&)>
Value reduction(Call& c) {
  Value x = c.input();
  const Axes axes = c.axes("axes", x->rank(), ops::axis_range(0, x->rank()));
  Value reduced = c.b.cast(kReduce(c.b, c.formula().widened(), axes), x->dtype);
  return c.flag("keepDimensions") ? reduced : ops::remove_axes(c.b, reduced, axes);
}

template <Reduction kReduction>
Value plain(Builder& b, Value x, const Axes& axes) {
  return b.reduce(kReduction, x, axes);
}

template <int kOrder>
Value norm(Builder& b, Value x, const Axes& axes) {
  return ops::vector_norm(b, x, axes, kOrder);
}

Value sum_square(Builder& b, Value x, const Axes& axes) { return b.reduce(Reduction::Sum, b.mul(x, x), axes); }

Value log_sum(Builder& b, Value x, const Axes& axes) {
  return b.map(Function::Log, {b.reduce(Reduction::Sum, x, axes)});
}

template <Reduction kReduction>
Value arg_extreme(Call& c) {
  const int axis = c.axis(c.input()->rank());
  const Type type = c.type("outputDataType", Type::Int32);
  if ((set_of(type) & kPositions) == 0) fail("expected int32 or int64 for outputDataType, got {}", name_of(type));
  c.require_at_least(c.input()->dim(axis), 1, "an axis");
  Value index = c.b.cast(ops::arg_extreme(c.b, kReduction, c.input(), axis), dtype_of(type));
  return c.flag("keepDimensions") ? index : ops::remove_axes(c.b, index, {axis});
}

Value cumulative_sum(Call& c) {
  Value x = c.input();
  const int axis = c.axis(x->rank());
  const bool reversed = c.flag("reversed");
  if (reversed) x = ops::flip(c.b, x, axis);
  if (c.flag("exclusive")) x = ops::pad_constant(c.b, x, c.like_input(0.0), axis, 1, -1);
  x = c.b.scan(Reduction::Sum, x, axis);
  return reversed ? ops::flip(c.b, x, axis) : x;
}

Value gemm(Call& c) {
  const auto matrix = [&](std::string_view name, std::string_view transposed) {
    return c.flag(transposed) ? c.b.swap_axes(c.operand(name), 0, 1) : c.operand(name);
  };
  const Formula product(c.b, c.b.matmul(matrix("a", "aTranspose"), matrix("b", "bTranspose")));
  const auto scaled = [&](const Formula& x, double factor) {
    return factor == 1 ? x : (x.widened() * factor).to(x->dtype);
  };
  const Formula result = scaled(product, c.real("alpha", 1));
  const double beta = c.real("beta", 1);
  if (!c.has("c")) return result;
  return result + scaled({c.b, c.b.broadcast(c.operand("c"), product->shape)}, beta);
}

Value batch_normalization(Call& c) {
  Value x = c.input();
  const int axis = c.axis(x->rank(), 1);
  const auto vector = [&](std::string_view name) { return c.operand(name, {x->dim(axis)}); };
  // Folding the mean into the bias would cancel beyond the specification's tolerance.
  const Formula centred =
      c.formula().widened() - Formula(c.b, ops::along_axis(c.b, vector("mean"), axis, x->rank())).widened();
  return c.b.cast(ops::batch_norm(c.b, centred, axis, nullptr, vector("variance"), vector("scale"), vector("bias"),
                                  c.real("epsilon", 1e-5)),
                  x->dtype);
}

Value layer_normalization(Call& c) {
  Value x = c.input();
  // By default all axes but the first. A scale or bias of lower rank, which the specification rejects, picks the last.
  int first = 1;
  for (Value given : {c.operand("bias"), c.operand("scale")}) {
    if (given != nullptr) first = std::max(x->rank() - given->rank(), 1);
  }
  const Axes axes = c.axes("axes", x->rank(), ops::axis_range(first, x->rank()));
  Axes order = ops::axis_range(0, x->rank());
  Shape shape;
  for (const int axis : axes) {
    std::erase(order, axis);
    order.push_back(axis);
    shape.push_back(x->dim(axis));
  }
  Value normalized =
      ops::layer_norm(c.b, c.b.transpose(x, order), static_cast<int>(axes.size()), c.operand("scale", shape),
                      c.operand("bias", shape), c.real("epsilon", 1e-5), true);
  return c.b.transpose(normalized, ops::inverse_order(order));
}

const Rule kLayerRules[] = {
    {"reduceL1", kOfSummable, reduction<norm<1>>},
    {"reduceL2", kOfFloat, reduction<norm<2>>},
    {"reduceLogSum", kOfFloat, reduction<log_sum>},
    {"reduceLogSumExp", kOfFloat, reduction<ops::log_sum_exp>},
    {"reduceMax", kOfAny, reduction<plain<Reduction::Max>>},
    {"reduceMean", kOfFloat, reduction<ops::mean>},
    {"reduceMin", kOfAny, reduction<plain<Reduction::Min>>},
    {"reduceProduct", kOfSummable, reduction<plain<Reduction::Product>>},
    {"reduceSum", kOfSummable, reduction<plain<Reduction::Sum>>},
    {"reduceSumSquare", kOfSummable, reduction<sum_square>},
    {"argMax", kArgExtreme, arg_extreme<Reduction::Max>},
    {"argMin", kArgExtreme, arg_extreme<Reduction::Min>},
    {"cumulativeSum", kCumulative, cumulative_sum},
    {"softmax", kSoftmax, [](Call& c) { return c.b.softmax(c.input(), c.axis(c.input()->rank())); }},
    {"matmul", kMatmul, [](Call& c) { return c.b.matmul(c.operand("a"), c.operand("b")); }},
    {"gemm", kGemm, gemm},
    {"batchNormalization", kBatchNorm, batch_normalization},
    {"layerNormalization", kLayerNorm, layer_normalization},
};

}  // namespace

std::span<const Rule> layer_rules() { return kLayerRules; }

}  // namespace tensorweld::webnn
