#include <cmath>
#include <limits>
#include <numbers>

#include "base/error.h"
#include "frontend/aten/rules.h"
#include "ops/activations.h"
#include "ops/movement.h"

namespace tensorweld::aten {
namespace {

using enum Function;
using ops::Formula;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The first argument in the result's compute type.
Formula wide(Call& c) { return c.formula(0, c.dtype()).widened(); }

/// The dtype that a function of real numbers gives for these arguments.
DType real_type(Call& c) { return is_float(c.promoted({0, 1})) ? c.promoted({0, 1}) : c.dtype(); }

/// PyTorch does not round numbers to a 16-bit tensor's dtype. Gives the dtype that keeps `numbers` as they are.
DType keeping(Call& c, DType dtype, std::initializer_list<Call::Key> numbers) {
  if (!is_narrow_float(dtype)) return dtype;
  for (const Call::Key key : numbers) {
    if (!c.has(key) || (c.is_tensor(key) && (c.tensor(key)->dtype == dtype || c.tensor(key)->rank() > 0))) continue;
    if (!c.literal(key) || uniform_value(c.operand(key, dtype)) != c.literal(key)) return compute_type(dtype);
  }
  return dtype;
}

Value arithmetic(Call& c, Function function, DType dtype, int left = 0, int right = 1) {
  if (dtype == DType::Bool && (function == Add || function == Mul)) function = function == Add ? Or : And;
  const DType working = keeping(c, dtype, {0, 1, "alpha"});
  Value second = c.operand(right, working);
  if (c.has("alpha") && c.literal("alpha") != 1) {
    second = c.b.map(dtype == DType::Bool ? And : Mul, {second, c.operand("alpha", working)});
  }
  return c.b.cast(c.b.map(function, {c.operand(left, working), second}), dtype);
}

template <Function kFunction>
Value arithmetic(Call& c) {
  return arithmetic(c, kFunction, c.promoted({0, 1}));
}

template <Function kFunction>
Value unary(Call& c) {
  return c.formula(0, c.dtype()).apply(kFunction);
}

template <Function kFunction>
Value rounding(Call& c) {
  return is_float(c.dtype()) ? unary<kFunction>(c) : c.self();
}

template <Function kFunction, int kLeft = 0>
Value binary(Call& c) {
  const DType dtype = c.promoted({0, 1});
  return c.formula(kLeft, dtype).apply(kFunction, c.operand(1 - kLeft, dtype));
}

template <Function kFunction>
Value logical(Call& c) {
  return c.formula(0, DType::Bool).apply(kFunction, c.operand(1, DType::Bool));
}

/// Max or Min, preferring a number to NaN.
template <Function kFunction>
Value extreme_number(Call& c) {
  const Formula a = c.formula(0, c.dtype());
  const Formula b = c.formula(1, c.dtype());
  return b.where(a.is_nan(), a.where(b.is_nan(), a.apply(kFunction, b)));
}

Value divide(Call& c) {
  const std::string_view rounding = c.text("rounding_mode");
  if (rounding.empty()) return arithmetic(c, Div, real_type(c));
  if (rounding == "floor") return arithmetic<FloorDiv>(c);
  Value quotient = arithmetic<Div>(c);
  return is_float(quotient->dtype) ? c.b.map(Trunc, {quotient}) : quotient;
}

Value power(Call& c) {
  const DType dtype = c.promoted({0, 1});
  const Formula x = c.formula(0, dtype);
  const std::optional<double> exponent = c.literal(1);
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return (x.widened() * x.widened() * x.widened()).to(dtype);
  if (exponent == 0.5) return x.apply(Sqrt);
  if (exponent == -0.5) return x.apply(Rsqrt);
  return arithmetic<Pow>(c);
}

Value clamp(Call& c, Call::Key low, Call::Key high) {
  const DType dtype = c.promoted({0, low, high});
  return ops::clamp(c.b, c.operand(0, dtype), c.operand(low, dtype), c.operand(high, dtype));
}

Value is_infinite(Call& c) {
  if (!is_float(c.self()->dtype)) return c.b.full(c.shape(), false, DType::Bool);
  return Formula(c.b, c.self()).apply(Abs).equals(kInfinity);
}

Value is_finite(Call& c) {
  if (!is_float(c.self()->dtype)) return c.b.full(c.shape(), true, DType::Bool);
  return Formula(c.b, c.self()).apply(Abs).below(kInfinity);
}

/// `x` times or over two to the power of the second argument.
template <Function kFunction>
Value shift(Call& c) {
  const DType dtype = c.promoted({0, 1});
  const Formula factor = Formula(c.b, c.b.scalar(int64_t{2}, DType::Int64)).apply(Pow, c.operand(1, DType::Int64));
  return c.formula(0, DType::Int64).apply(kFunction, factor).to(dtype);
}

Value round_to_decimals(Call& c) {
  const double decimals = c.number("decimals");
  const double factor = std::pow(10.0, std::abs(decimals));
  const Formula rounded = wide(c).apply(decimals < 0 ? Div : Mul, factor).apply(Round);
  return rounded.apply(decimals < 0 ? Mul : Div, factor).to(c.dtype());
}

Value lerp(Call& c) {
  const DType working = compute_type(c.dtype());
  const Formula start = c.formula(0, working);
  const Formula end = c.formula(1, working);
  const Formula weight = c.formula(2, working);
  // Starting from the nearer end makes both ends exact.
  const Formula from_start = start + weight * (end - start);
  return from_start.where(weight.apply(Abs).below(0.5), end + (weight - 1) * (end - start)).to(c.dtype());
}

/// self + value * function(tensor1, tensor2)
template <Function kFunction>
Value add_scaled(Call& c) {
  const DType working = compute_type(c.dtype());
  const Formula term = (c.formula("value", working) * c.operand(1, working)).apply(kFunction, c.operand(2, working));
  return (c.formula(0, working) + term).to(c.dtype());
}

Value gated_linear_unit(Call& c) {
  const int axis = c.axis("dim");
  const Size& half = c.shape()[axis];
  return c.b.mul(c.b.slice(c.self(), axis, 0, half), c.b.map(Sigmoid, {c.b.slice(c.self(), axis, half, half)}));
}

Value parametric_relu(Call& c) {
  Value slope = c.tensor(1);
  if (slope->elements() == 1) slope = c.b.reshape(slope, {});
  if (slope->rank() == 1 && c.self()->rank() > 1) slope = ops::along_axis(c.b, slope, 1, c.self()->rank());
  return ops::leaky_relu(c.b, c.self(), slope);
}

Value dropout(Call& c) {
  if (c.flag("train") && c.number("p") != 0) throw UserError("it is random in training mode; call model.eval() first");
  return c.self();
}

constexpr Rule kElementwiseRules[] = {
    {"add.Tensor add.Scalar", arithmetic<Add>},
    {"sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar", arithmetic<Sub>},
    {"rsub.Tensor rsub.Scalar",
     [](Call& c) {
       return arithmetic(c, Sub, c.promoted({0, 1}), 1, 0);
     }},
    {"mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", arithmetic<Mul>},
    {"div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor true_divide.Scalar", divide},
    {"floor_divide floor_divide.Scalar", arithmetic<FloorDiv>},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", binary<FloorMod>},
    {"fmod.Tensor fmod.Scalar", binary<Rem>},
    {"pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar pow.Tensor", power},
    {"square", [](Call& c) -> Value { return c.formula(0, c.dtype()) * c.operand(0, c.dtype()); }},
    {"reciprocal", [](Call& c) { return c.b.div(c.b.scalar(1.0, c.dtype()), c.operand(0, c.dtype())); }},
    {"atan2 arctan2", [](Call& c) { return arithmetic(c, Atan2, real_type(c)); }},
    {"maximum max.other", binary<Max>},
    {"minimum min.other", binary<Min>},
    {"fmax", extreme_number<Max>},
    {"fmin", extreme_number<Min>},
    {"lerp.Scalar lerp.Tensor", lerp},
    {"addcmul", add_scaled<Mul>},
    {"addcdiv", add_scaled<Div>},

    {"neg negative", unary<Neg>},
    {"abs absolute", unary<Abs>},
    {"sign sgn", [](Call& c) { return c.dtype() == DType::Bool ? c.self() : unary<Sign>(c); }},
    {"floor", rounding<Floor>},
    {"ceil", rounding<Ceil>},
    {"round", rounding<Round>},
    {"round.decimals", round_to_decimals},
    {"trunc fix", rounding<Trunc>},
    {"sqrt", unary<Sqrt>},
    {"rsqrt", unary<Rsqrt>},
    {"exp", unary<Exp>},
    {"expm1", unary<Expm1>},
    {"exp2",
     [](Call& c) {
       return c.b.map(Pow, {c.b.scalar(2.0, c.dtype()), c.operand(0, c.dtype())});
     }},
    {"log", unary<Log>},
    {"log1p", unary<Log1p>},
    {"log2", [](Call& c) -> Value { return (wide(c).apply(Log) / std::numbers::ln2).to(c.dtype()); }},
    {"log10", [](Call& c) -> Value { return (wide(c).apply(Log) / std::numbers::ln10).to(c.dtype()); }},
    {"sin", unary<Sin>},
    {"cos", unary<Cos>},
    {"tan", unary<Tan>},
    {"asin", unary<Asin>},
    {"acos", unary<Acos>},
    {"atan", unary<Atan>},
    {"sinh", unary<Sinh>},
    {"cosh", unary<Cosh>},
    {"tanh", unary<Tanh>},
    {"asinh", unary<Asinh>},
    {"acosh", unary<Acosh>},
    {"atanh", unary<Atanh>},
    {"erf", unary<Erf>},

    {"eq.Tensor eq.Scalar", binary<Equal>},
    {"ne.Tensor ne.Scalar", binary<NotEqual>},
    {"lt.Tensor lt.Scalar", binary<Less>},
    {"le.Tensor le.Scalar", binary<LessEqual>},
    {"gt.Tensor gt.Scalar", binary<Less, 1>},
    {"ge.Tensor ge.Scalar", binary<LessEqual, 1>},
    {"isnan", [](Call& c) -> Value { return Formula(c.b, c.self()).is_nan(); }},
    {"isinf", is_infinite},
    {"isfinite", is_finite},

    {"bitwise_not", unary<Not>},
    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor __and__.Scalar", binary<And>},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar", binary<Or>},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor __xor__.Tensor __xor__.Scalar", binary<Xor>},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar", shift<Mul>},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar",
     shift<FloorDiv>},
    {"logical_not", [](Call& c) -> Value { return ~c.formula(0, DType::Bool); }},
    {"logical_and", logical<And>},
    {"logical_or", logical<Or>},
    {"logical_xor", logical<Xor>},

    {"where.self where.Scalar where.ScalarSelf where.ScalarOther",
     [](Call& c) { return c.b.where(c.operand(0, DType::Bool), c.operand(1, c.dtype()), c.operand(2, c.dtype())); }},
    {"masked_fill.Scalar masked_fill.Tensor",
     [](Call& c) { return c.b.where(c.tensor("mask"), c.operand("value", c.dtype()), c.self()); }},
    {"clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor",
     [](Call& c) { return clamp(c, "min", "max"); }},

    {"relu", [](Call& c) { return ops::relu(c.b, c.self()); }},
    {"relu6", [](Call& c) -> Value { return Formula(c.b, c.self()).at_least(0).at_most(6); }},
    {"hardtanh", [](Call& c) { return ops::clamp(c.b, c.self(), c.operand(1, c.dtype()), c.operand(2, c.dtype())); }},
    {"sigmoid", unary<Sigmoid>},
    {"silu", unary<Silu>},
    {"gelu", [](Call& c) { return c.text("approximate") == "tanh" ? unary<GeluTanh>(c) : unary<Gelu>(c); }},
    {"leaky_relu", [](Call& c) { return ops::leaky_relu(c.b, c.self(), c.operand(1, keeping(c, c.dtype(), {1}))); }},
    {"prelu", parametric_relu},
    {"_prelu_kernel", [](Call& c) { return ops::leaky_relu(c.b, c.self(), c.tensor(1)); }},
    {"elu", [](Call& c) { return ops::elu(c.b, c.self(), c.number(1), c.number(2), c.number(3)); }},
    {"celu", [](Call& c) { return ops::elu(c.b, c.self(), c.number(1), 1, 1 / c.number(1)); }},
    {"hardsigmoid", [](Call& c) { return ops::hard_sigmoid(c.b, c.self()); }},
    {"hardswish", [](Call& c) { return ops::hard_swish(c.b, c.self()); }},
    {"softplus", [](Call& c) { return ops::softplus(c.b, c.self(), c.number("beta"), c.number("threshold")); }},
    {"mish", [](Call& c) { return ops::mish(c.b, c.self()); }},
    {"glu", gated_linear_unit},
    {"dropout feature_dropout alpha_dropout feature_alpha_dropout", dropout},
    {"native_dropout",
     [](Call& c) {
       return Values{dropout(c), c.b.full(c.shape(1), true, DType::Bool)};
     }},
};

}  // namespace

std::span<const Rule> elementwise_rules() { return kElementwiseRules; }

}  // namespace tensorweld::aten
