#include "passes/bounds.h"

#include <algorithm>
#include <cmath>

#include "ops/formula.h"
#include "passes/patterns.h"
#include "passes/views.h"

namespace tensorweld {
namespace {

using ops::Formula;

Formula magnitudes(Builder& b, Value x) { return Formula(b, x).to(DType::Float32).apply(Function::Abs); }

Value largest(Builder& b, Value x) {
  return b.reshape(b.reduce(Reduction::Max, b.reshape(x, {x->elements()}), {0}), {});
}

bool is_bounded_normalization(Value x) {
  return x->is<op::Normalize>() && x->dtype != DType::Float64 && x->as<op::Normalize>()->epsilon >= 0 &&
         x->inputs[1]->stage != Stage::Call && x->inputs[2]->stage != Stage::Call;
}

/// By the inequality of Cauchy and Schwarz.
Value bound_of_product(Rewriter& r, Value matmul) {
  Value rows = normalization_before(matmul);
  if (rows == nullptr) return nullptr;
  Value weights = matmul->inputs[1];
  const Formula lines = Formula(r, views::transpose(r, r[weights], {1, 0})).to(DType::Float32);
  const auto sums = [&](Value x) { return Formula(r, r.reduce(Reduction::Sum, x, {1})); };
  const Formula scaled = lines * r[rows->inputs[1]];
  return largest(r, sums(scaled * scaled).apply(Function::Sqrt) * radius_of(rows) +
                        sums(lines * r[rows->inputs[2]]).apply(Function::Abs));
}

}  // namespace

Value normalization_before(Value product) {
  if (!product->is<op::MatMul>() || product->inputs[1]->stage == Stage::Call || product->inputs[1]->rank() != 2)
    return nullptr;
  Value rows = product->inputs[0];
  while (rows->is<op::Reshape>() || (rows->is<op::Cast>() && is_float(rows->dtype))) rows = rows->inputs[0];
  return is_bounded_normalization(rows) && rows->dim(-1) == product->inputs[0]->dim(-1) ? rows : nullptr;
}

double radius_of(Value normalize) { return std::sqrt(static_cast<double>(normalize->dim(-1).value())); }

Value Bounds::of(Rewriter& r, Value old) {
  if (!found_.contains(old)) {
    Value bound = find(r, old);
    found_.emplace(old, bound);
  }
  return found_.at(old);
}

Value Bounds::find(Rewriter& r, Value old) {
  if (!is_float(old->dtype) || old->elements() == 0) return nullptr;
  if (old->stage != Stage::Call) return largest(r, magnitudes(r, r[unbroadcast(old)]));
  if (old->is_view() || old->is<op::Cast, op::Gather>()) return of(r, old->inputs[0]);
  // Each result is a mean of values.
  if (old->is<op::Attention>()) return of(r, old->inputs[2]);
  if (old->is<op::MatMul>()) return bound_of_product(r, old);
  if (is_bounded_normalization(old)) {
    return largest(r, magnitudes(r, r[old->inputs[1]]) * radius_of(old) + magnitudes(r, r[old->inputs[2]]));
  }
  return old->is<op::Map>() ? of_map(r, old) : nullptr;
}

Value Bounds::of_map(Rewriter& r, Value old) {
  const auto known_early = [](Value x) { return unbroadcast(x)->stage != Stage::Call; };
  const auto is_gate = [](Value x) { return x->is(Function::Sigmoid) || x->is(Function::Tanh); };
  const auto combined = [&](Function function) -> Value {
    Value first = of(r, old->inputs[0]);
    Value second = first != nullptr ? of(r, old->inputs[1]) : nullptr;
    return second != nullptr ? r.map(function, {first, second}) : nullptr;
  };
  const bool is_affine = std::ranges::any_of(old->inputs, known_early);
  switch (old->as<op::Map>()->function) {
    case Function::Sigmoid:
    case Function::Tanh: return r.scalar(1.0, DType::Float32);
    case Function::Neg:
    case Function::Silu:
    case Function::Gelu:
    case Function::GeluTanh: return of(r, old->inputs[0]);
    case Function::Add:
    case Function::Sub: return is_affine ? combined(Function::Add) : nullptr;
    case Function::Mul:
      return is_affine || std::ranges::any_of(old->inputs, is_gate) ? combined(Function::Mul) : nullptr;
    // A rectifier. The bound of any other clamp may be far from the values.
    case Function::Max: return uniform_value(old->inputs[1]) == 0.0 ? of(r, old->inputs[0]) : nullptr;
    default: return nullptr;
  }
}

}  // namespace tensorweld
