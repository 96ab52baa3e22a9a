#include "ops/activations.h"

#include "ops/formula.h"

namespace tensorweld::ops {
namespace {

Formula widened(Builder& b, Value x) { return Formula(b, x).widened(); }

Formula ramp(const Formula& x) { return (x + 3).at_least(0).at_most(6) * (1.0 / 6); }

Formula log_one_plus_exp(const Formula& x) { return x.apply(Function::Exp).apply(Function::Log1p); }

}  // namespace

Value clamp(Builder& b, Value x, Value low, Value high) {
  if (low != nullptr) x = b.map(Function::Max, {x, low});
  return high != nullptr ? b.map(Function::Min, {x, high}) : x;
}

Value relu(Builder& b, Value x) { return Formula(b, x).at_least(0); }

Value leaky_relu(Builder& b, Value x, Value slope) {
  const Formula wide(b, b.cast(x, slope->dtype));
  return wide.where(wide.above(0), wide * slope).to(x->dtype);
}

Value elu(Builder& b, Value x, double alpha, double scale, double input_scale) {
  const Formula wide = widened(b, x);
  return (wide * scale)
      .where(wide.above(0), (wide * input_scale).apply(Function::Expm1) * (alpha * scale))
      .to(x->dtype);
}

Value hard_sigmoid(Builder& b, Value x) { return ramp(widened(b, x)).to(x->dtype); }

Value hard_swish(Builder& b, Value x) { return (widened(b, x) * ramp(widened(b, x))).to(x->dtype); }

Value softplus(Builder& b, Value x, double beta, double threshold) {
  const Formula wide = widened(b, x);
  const Formula scaled = wide * beta;
  return wide.where(scaled.above(threshold), log_one_plus_exp(scaled) / beta).to(x->dtype);
}

Value mish(Builder& b, Value x) {
  const Formula wide = widened(b, x);
  return (wide * log_one_plus_exp(wide).apply(Function::Tanh)).to(x->dtype);
}

Value log_softmax(Builder& b, Value x, int axis) {
  const Formula shifted = widened(b, x) - b.reduce(Reduction::Max, widened(b, x), {axis});
  // The largest term is 1, beside which the sum of small ones would be lost.
  const Formula is_peak = shifted.equals(0);
  const auto sum = [&](Value terms) { return Formula(b, b.reduce(Reduction::Sum, terms, {axis})); };
  const Formula excess = sum(shifted.apply(Function::Exp).where(~is_peak, 0)) + (sum(is_peak.to(shifted->dtype)) - 1);
  return (shifted - excess.apply(Function::Log1p)).to(x->dtype);
}

}  // namespace tensorweld::ops
