#include <algorithm>
#include <limits>

#include "frontend/onnx/rules.h"
#include "ops/activations.h"

namespace tensorweld::from_onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Function kFunction>
Results direct(const Call& c) {
  return c.map(kFunction, c.inputs());
}

template <Function kFunction>
Results swapped(const Call& c) {
  return c.map(kFunction, {c[1], c[0]});
}

template <Function kFunction>
Results variadic(const Call& c) {
  Value result = c[0];
  for (size_t i = 1; i < c.operands.size(); ++i) result = c.map(kFunction, {result, c[i]});
  return result;
}

/// An activation, written in the compute type.
template <Formula (*kFormula)(const Call&, const Formula&)>
Results activation(const Call& c) {
  return kFormula(c, c.wide(0)).to(c[0]->dtype);
}

Formula hard_sigmoid(const Call& c, const Formula& x) {
  return (x * c.real("alpha", 0.2) + c.real("beta", 0.5)).at_least(0).at_most(1);
}
Formula softsign(const Call&, const Formula& x) { return x / (x.apply(Function::Abs) + 1); }
Formula thresholded_relu(const Call& c, const Formula& x) { return x.where(x.above(c.real("alpha", 1)), 0); }
Formula gelu(const Call& c, const Formula& x) {
  return x.apply(c.choice("approximate", {"none", "tanh"}) == 0 ? Function::Gelu : Function::GeluTanh);
}
Formula swish(const Call& c, const Formula& x) {
  const double alpha = c.real("alpha", 1);
  return alpha == 1 ? x.apply(Function::Silu) : x * (x * alpha).apply(Function::Sigmoid);
}

template <Formula (*kGate)(const Call&, const Formula&)>
Results gated(const Call& c) {
  return c.b.cast(c.map(Function::Mul, {kGate(c, c.wide(0)), c.wide(1)}), c[0]->dtype);
}

Results shrink(const Call& c) {
  const Formula x = is_float(c[0]->dtype) ? c.wide(0) : c.formula(0).to(DType::Float64);
  const double bias = c.real("bias", 0), threshold = c.real("lambd", 0.5);
  return (x + bias).where(x.below(-threshold), (x - bias).where(x.above(threshold), 0)).to(c[0]->dtype);
}

Results power(const Call& c) {
  DType dtype = c[0]->dtype;
  if (c[1]->dtype != dtype) dtype = is_float(dtype) || !is_float(c[1]->dtype) ? compute_type(dtype) : DType::Float64;
  return c.b.cast(c.map(Function::Pow, {c.b.cast(c[0], dtype), c.b.cast(c[1], dtype)}), c[0]->dtype);
}

Results bit_shift(const Call& c) {
  const std::vector<Value> operands = c.constraints.align({c[0], c[1]});
  const Formula x(c.b, operands[0]), zero(c.b, c.b.scalar(false, x->dtype));
  // The power wraps: it is not positive for a shift that is negative, or that reaches the sign bit or the end.
  const Formula factor = (zero + 2).apply(Function::Pow, operands[1]);
  if (c.choice("direction", {"RIGHT", "LEFT"}) == 1) return x * factor;
  return x.apply(Function::FloorDiv, factor).where(factor.above(0), (zero - 1).where(x.below(0), zero));
}

Results clip(const Call& c) {
  const auto bound = [&](std::string_view name, size_t index) {
    return c.has(name) ? c.b.scalar(c.real(name), c[0]->dtype) : c.optional_scalar(index);
  };
  return ops::clamp(c.b, c[0], bound("min", 1), bound("max", 2));
}

Results is_infinite(const Call& c) {
  const Formula x = c.formula(0);
  const auto detects = [&](std::string_view name) { return c.b.scalar(c.flag(name, true), DType::Bool); };
  return (x.equals(kInfinity) & detects("detect_positive")) | (x.equals(-kInfinity) & detects("detect_negative"));
}

Results cast_to(const Call& c, ElementType type) {
  const bool saturate = c.flag("saturate", true);
  if (type != ElementType::Float8E8M0) return convert(c.b, c[0], type, saturate);
  const auto rounding = static_cast<ops::Rounding>(c.choice("round_mode", {"up", "down", "nearest"}));
  return Operand(ops::round_to_power_of_two(c.b, c.b.cast(c[0], DType::Float32), rounding, saturate), type);
}

Results bit_cast(const Call& c) {
  const ElementType from = c.like(0, c[0]).type(), to = c.type("to");
  if (onnx::bit_width(from) != onnx::bit_width(to)) {
    throw UserError("expected types of one width, got {} and {}", onnx::name_of(from), onnx::name_of(to));
  }
  if (from == to) return c.operand(0);
  Value bits = float_format(from) != nullptr ? ops::encode_float(c.b, c[0], *float_format(from)) : c[0];
  if (float_format(to) == nullptr) return convert(c.b, bits, to);
  Value real = c.b.cast(ops::decode_float(c.b, bits, *float_format(to)), carrier_dtype(to));
  return onnx::dtype_of(to) ? real : Operand(real, to);
}

Results dropout(const Call& c) {
  if (c.optional(2) != nullptr && c.known_integers(2).at(0) != 0 && (!c.optional(1) || c.known_reals(1).at(0) != 0)) {
    throw UserError("training mode is not supported");
  }
  return {c.operand(0), c.b.full(c[0]->shape, true, c.opset < 10 ? c[0]->dtype : DType::Bool)};
}

}  // namespace

Rules elementwise_rules() {
  using enum Function;
  return {
      {"Abs", direct<Abs>},
      {"Acos", direct<Acos>},
      {"Acosh", direct<Acosh>},
      {"Asin", direct<Asin>},
      {"Asinh", direct<Asinh>},
      {"Atan", direct<Atan>},
      {"Atanh", direct<Atanh>},
      {"Ceil", direct<Ceil>},
      {"Cos", direct<Cos>},
      {"Cosh", direct<Cosh>},
      {"Erf", direct<Erf>},
      {"Exp", direct<Exp>},
      {"Expm1", direct<Expm1>},
      {"Floor", direct<Floor>},
      {"Log", direct<Log>},
      {"Log1p", direct<Log1p>},
      {"Neg", direct<Neg>},
      {"Round", direct<Round>},
      {"Sigmoid", direct<Sigmoid>},
      {"Sign", direct<Sign>},
      {"Sin", direct<Sin>},
      {"Sinh", direct<Sinh>},
      {"Sqrt", direct<Sqrt>},
      {"Tan", direct<Tan>},
      {"Tanh", direct<Tanh>},
      {"Not", direct<Not>},
      {"BitwiseNot", direct<Not>},
      {"Reciprocal", [](const Call& c) -> Results { return c.b.div(c.b.scalar(1.0, c[0]->dtype), c[0]); }},
      {"IsNaN", [](const Call& c) -> Results { return c.formula(0).is_nan(); }},
      {"IsInf", is_infinite},

      {"Add", direct<Add>},
      {"Sub", direct<Sub>},
      {"Mul", direct<Mul>},
      {"Div", direct<Div>},
      {"Pow", power},
      {"Mod", [](const Call& c) { return c.flag("fmod") ? direct<Rem>(c) : direct<FloorMod>(c); }},
      {"And", direct<And>},
      {"Or", direct<Or>},
      {"Xor", direct<Xor>},
      {"BitwiseAnd", direct<And>},
      {"BitwiseOr", direct<Or>},
      {"BitwiseXor", direct<Xor>},
      {"BitShift", bit_shift},
      {"Equal", direct<Equal>},
      {"Less", direct<Less>},
      {"LessOrEqual", direct<LessEqual>},
      {"Greater", swapped<Less>},
      {"GreaterOrEqual", swapped<LessEqual>},
      {"Max", variadic<Max>},
      {"Min", variadic<Min>},
      {"Sum", variadic<Add>},
      {"Mean",
       [](const Call& c) -> Results {
         return Formula(c.b, variadic<Add>(c)[0].value) / static_cast<double>(c.operands.size());
       }},
      {"Where", [](const Call& c) -> Results { return c.like(1, c.map(Where, c.inputs())); }},
      {"Clip", clip},

      {"Cast", [](const Call& c) { return cast_to(c, c.type("to")); }},
      {"CastLike", [](const Call& c) { return cast_to(c, c.like(1, c[1]).type()); }},
      {"BitCast", bit_cast},
      {"Dropout", dropout},

      {"Relu", [](const Call& c) -> Results { return ops::relu(c.b, c[0]); }},
      {"LeakyRelu",
       [](const Call& c) -> Results {
         return ops::leaky_relu(c.b, c[0], c.b.scalar(c.real("alpha", 0.01), compute_type(c[0]->dtype)));
       }},
      {"PRelu",
       [](const Call& c) -> Results {
         const std::vector<Value> operands = c.constraints.align({c[0], c[1]});
         return ops::leaky_relu(c.b, operands[0], operands[1]);
       }},
      {"Elu", [](const Call& c) -> Results { return ops::elu(c.b, c[0], c.real("alpha", 1), 1, 1); }},
      {"Celu",
       [](const Call& c) -> Results { return ops::elu(c.b, c[0], c.real("alpha", 1), 1, 1 / c.real("alpha", 1)); }},
      {"Selu",
       [](const Call& c) -> Results {
         return ops::elu(c.b, c[0], c.real("alpha", 1.6732632423543772), c.real("gamma", 1.0507009873554805), 1);
       }},
      {"Softplus", [](const Call& c) -> Results { return ops::softplus(c.b, c[0], 1, 40); }},
      {"Mish", [](const Call& c) -> Results { return ops::mish(c.b, c[0]); }},
      {"HardSwish", [](const Call& c) -> Results { return ops::hard_swish(c.b, c[0]); }},
      {"HardSigmoid", activation<hard_sigmoid>},
      {"Softsign", activation<softsign>},
      {"ThresholdedRelu", activation<thresholded_relu>},
      {"Shrink", shrink},
      {"Gelu", [](const Call& c) -> Results { return gelu(c, c.formula(0)); }},
      {"Swish", activation<swish>},
      {"GeGLU", gated<gelu>},
      {"SwiGLU", gated<swish>},
  };
}

}  // namespace tensorweld::from_onnx
