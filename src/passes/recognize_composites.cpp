// A composite is found bare, at the node that completes it. It then absorbs the casts, the scale and the bias around
// it.
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace tensorweld {
namespace {

bool is_float_cast(Value x) { return x->is<op::Cast>() && is_float(x->dtype) && is_float(x->inputs[0]->dtype); }

/// A statistic before it was rounded or widened.
Value uncast(Value x) {
  while (is_float_cast(x)) x = x->inputs[0];
  return x;
}

/// Data before it was widened to its compute type.
Value unwidened(Value x) {
  return is_float_cast(x) && compute_type(x->inputs[0]->dtype) == x->dtype ? x->inputs[0] : x;
}

/// The tensor that `x` reduces along `axis` alone, or null.
Value reduced_by(Value x, Reduction reduction, int axis) {
  x = uncast(x);
  const auto* reduce = x->as<op::Reduce>();
  if (reduce == nullptr || *reduce != op::Reduce{reduction, {axis}}) return nullptr;
  return unwidened(x->inputs[0]);
}

/// Of a Map of two operands, one of them constant: the other and the constant.
std::optional<std::pair<Value, double>> split_constant(Value x, Function function) {
  if (!x->is(function)) return std::nullopt;
  if (const auto value = uniform_value(x->inputs[1])) return std::pair(x->inputs[0], *value);
  const auto value = function == Function::Div ? std::nullopt : uniform_value(x->inputs[0]);
  return value ? std::optional(std::pair(x->inputs[1], *value)) : std::nullopt;
}

/// The tensor whose mean along the last axis `x` is, or null.
Value averaged_by(Value x) {
  x = uncast(x);
  const bool divides = x->is(Function::Div);
  const auto scaled = split_constant(x, divides ? Function::Div : Function::Mul);
  Value row = scaled ? reduced_by(scaled->first, Reduction::Sum, x->rank() - 1) : nullptr;
  if (row == nullptr || !row->dim(-1).is_constant()) return nullptr;
  const double count = divides ? scaled->second : 1 / scaled->second;
  const double tolerance = x->dtype == DType::Float64 ? 1e-15 : 1e-7;
  return std::abs(count / static_cast<double>(row->dim(-1).value()) - 1) <= tolerance ? row : nullptr;
}

/// The `v` for which multiplying by `factor`, or dividing by it, scales by `1 / sqrt(v)`; or null.
Value radicand_of(Value factor, bool divides) {
  factor = uncast(factor);
  if (factor->is(divides ? Function::Sqrt : Function::Rsqrt)) return uncast(factor->inputs[0]);
  const bool is_reciprocal = factor->is(Function::Div) && uniform_value(factor->inputs[0]) == 1;
  return is_reciprocal ? radicand_of(factor->inputs[1], !divides) : nullptr;
}

/// `distance` times or over `factor`, as a Normalize, or null.
Value find_normalize(Builder& b, Value distance, Value factor, bool divides) {
  Value radicand = radicand_of(unbroadcast(factor), divides);
  if (radicand == nullptr) return nullptr;
  const auto [variance, epsilon] = split_constant(radicand, Function::Add).value_or(std::pair(radicand, 0.0));
  Value square = averaged_by(variance);
  if (square == nullptr || !square->is(Function::Mul) || square->inputs[0] != square->inputs[1] ||
      unwidened(square->inputs[0]) != unwidened(distance)) {
    return nullptr;
  }
  const bool centred =
      distance->is(Function::Sub) && averaged_by(unbroadcast(distance->inputs[1])) == unwidened(distance->inputs[0]);
  return b.normalize(centred ? distance->inputs[0] : distance, nullptr, nullptr, epsilon, centred);
}

/// `weights / total` as a Softmax, or null. Without the maximum subtracted it would overflow where Softmax does not.
Value find_softmax(Builder& b, Value weights, Value total) {
  total = uncast(unbroadcast(total));
  if (!weights->is(Function::Exp) || !weights->inputs[0]->is(Function::Sub) || !total->is<op::Reduce>()) return nullptr;
  const int axis = total->as<op::Reduce>()->axes[0];
  Value x = weights->inputs[0]->inputs[0];
  Value peak = unbroadcast(weights->inputs[0]->inputs[1]);
  if (reduced_by(total, Reduction::Sum, axis) != weights || reduced_by(peak, Reduction::Max, axis) != unwidened(x)) {
    return nullptr;
  }
  return b.softmax(x, axis);
}

Value find_bare(Rewriter& r, Value old) {
  const bool divides = old->is(Function::Div);
  if (!is_float(old->dtype) || !(divides || old->is(Function::Mul))) return nullptr;
  Value left = r[old->inputs[0]];
  Value right = r[old->inputs[1]];
  if (Value normalize = find_normalize(r, left, right, divides)) return normalize;
  if (divides) return find_softmax(r, left, right);
  Value factor = unbroadcast(right);
  const bool is_reciprocal = factor->is(Function::Div) && uniform_value(factor->inputs[0]) == 1;
  Value softmax = is_reciprocal ? find_softmax(r, left, factor->inputs[1]) : nullptr;
  return softmax != nullptr ? softmax : find_normalize(r, right, left, divides);
}

/// `old`, a user of the composite `operand`, as part of that composite, or null.
Value absorb(Rewriter& r, Value old, Value operand) {
  Value composite = r[operand];
  std::vector<Value> inputs = composite->inputs;
  if (old->is<op::Cast>()) {
    inputs[0] = unwidened(inputs[0]);
    if (inputs[0]->dtype != old->dtype) return nullptr;
  } else {
    if (!composite->is<op::Normalize>() || uniform_value(inputs[2]) != 0) return nullptr;
    const bool takes_scale = old->is(Function::Mul) && uniform_value(inputs[1]) == 1;
    const auto map = match_column_map(old, operand, operand->dim(-1));
    if (!map || !(takes_scale || old->is(Function::Add))) return nullptr;
    inputs[takes_scale ? 1 : 2] = r.cast(map->vector(r), compute_type(old->dtype));
  }
  return r.emit(composite->op, std::move(inputs), old->dtype, old->shape);
}

}  // namespace

Graph recognize_composites(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, Value old) {
    for (Value operand : old->inputs) {
      if (!r[operand]->is<op::Normalize, op::Softmax>() || !r.uses().has_one_use(operand)) continue;
      if (Value absorbed = absorb(r, old, operand)) return absorbed;
    }
    return find_bare(r, old);
  });
}

}  // namespace tensorweld
