// Arithmetic, logic, activations, casts and quantisation.
#include <cmath>
#include <limits>

#include "frontend/webnn/rules.h"
#include "ops/activations.h"
#include "ops/quantization.h"

namespace tensorweld::webnn {
namespace {

using enum Function;
using ops::Formula;

constexpr Types kTruth = set_of(Type::UInt8);
constexpr Types kQuantized = kPacked | set_of(Type::Int8, Type::UInt8, Type::Int32, Type::UInt32);

const Limits kOfSigned = single_input(kSigned);
const Limits kArithmetic{{{"a", kAny}, {"b"}}, {{"output"}}};
const Limits kComparison{{{"a", kAny}, {"b"}}, {{"output", kTruth}}};
const Limits kLogic{{{"a", kTruth}, {"b"}}, {{"output"}}};
const Limits kNegation{{{"a", kTruth}}, {{"output"}}};
const Limits kClassification{{{"a", kAny}}, {{"output", kTruth}}};
const Limits kPrelu{{{"input", kSigned}, {"slope"}}, {{"output"}}};
const Limits kWhere{{{"condition", kTruth}, {"trueValue", kAny}, {"falseValue", kAny}}, {{"output", kAny}}};
const Limits kQuantize{{{"input", kFloats}, {"scale"}, {"zeroPoint", kQuantized, 0, kMaxRank, kOptional}},
                       {{"output", kQuantized}}};
const Limits kDequantize{{{"input", kQuantized}, {"scale", kFloats}, {"zeroPoint", kSame, 0, kMaxRank, kOptional}},
                         {{"output", kFloats}}};

template <Function kFunction>
Value unary(Call& c) {
  return c.b.map(kFunction, {c.input()});
}

template <Function kFunction>
Value binary(Call& c) {
  return c.b.map(kFunction, {c.operand("a"), c.operand("b")});
}

template <Function kFunction>
Value mirrored(Call& c) {
  return c.b.map(kFunction, {c.operand("b"), c.operand("a")});
}

Formula truth(Call& c, std::string_view name) { return c.formula(name).to(DType::Bool); }

template <Function kFunction>
Value logic(Call& c) {
  return truth(c, "a").apply(kFunction, truth(c, "b"));
}

Value is_infinite(Call& c) {
  const Formula a = c.formula("a");
  if (!is_float(a->dtype)) return c.b.full(a->shape, false, DType::Bool);
  return a.apply(Abs).equals(std::numeric_limits<double>::infinity());
}

Value cast(Call& c) {
  const Type type = c.type("dataType");
  if (is_packed(type)) {
    fail("expected a data type of at least 8 bits, got {}; quantizeLinear gives those", name_of(type));
  }
  return c.b.cast(c.input(), dtype_of(type));
}

Value clamp(Call& c) {
  const auto bound = [&](std::string_view name) -> Value {
    const std::optional<MLNumber> number = c.number(name);
    return number && !std::isnan(to_double(*number)) ? c.like_input(*number) : nullptr;
  };
  Value low = bound("minValue");
  Value high = bound("maxValue");
  if (low != nullptr && high != nullptr && uniform_value(low) > uniform_value(high)) {
    fail("expected minValue to be at most maxValue, got {} and {}", *uniform_value(low), *uniform_value(high));
  }
  return ops::clamp(c.b, c.input(), low, high);
}

/// `alpha * input + beta`, in the compute type.
Formula affine(Call& c, double alpha, double beta) {
  return c.formula().widened() * c.real("alpha", alpha) + c.real("beta", beta);
}

Value softsign(Call& c) {
  const Formula x = c.formula().widened();
  return (x / (x.apply(Abs) + 1)).to(c.input()->dtype);
}

/// Checks that the scale divides the input into blocks, and gives the zero point, which may be null.
Value zero_point(Call& c) {
  Value x = c.input();
  Value scale = c.operand("scale");
  for (int axis = -scale->rank(); axis < 0; ++axis) {
    if (scale->rank() > x->rank() || !exact_div(x->dim(axis), scale->dim(axis))) {
      fail("expected a scale whose dimensions divide those of the input");
    }
  }
  return c.operand("zeroPoint", scale->shape);
}

Value quantize(Call& c) {
  const Type type = c.has("zeroPoint") ? c.operand_type("zeroPoint") : Type::UInt8;
  c.result_type = type;
  const int bits = is_packed(type) ? 4 : 8 * byte_size(dtype_of(type));
  return ops::quantize(c.b, c.input(), c.operand("scale"), zero_point(c), dtype_of(type), bits);
}

const Rule kElementwiseRules[] = {
    {"add", kArithmetic, binary<Add>},
    {"sub", kArithmetic, binary<Sub>},
    {"mul", kArithmetic, binary<Mul>},
    {"div", kArithmetic, binary<Div>},
    {"max", kArithmetic, binary<Max>},
    {"min", kArithmetic, binary<Min>},
    {"pow", kArithmetic, binary<Pow>},
    {"equal", kComparison, binary<Equal>},
    {"notEqual", kComparison, binary<NotEqual>},
    {"greater", kComparison, mirrored<Less>},
    {"greaterOrEqual", kComparison, mirrored<LessEqual>},
    {"lesser", kComparison, binary<Less>},
    {"lesserOrEqual", kComparison, binary<LessEqual>},
    {"logicalAnd", kLogic, logic<And>},
    {"logicalOr", kLogic, logic<Or>},
    {"logicalXor", kLogic, logic<Xor>},
    {"logicalNot", kNegation, [](Call& c) -> Value { return ~truth(c, "a"); }},
    {"isNaN", kClassification, [](Call& c) -> Value { return c.formula("a").is_nan(); }},
    {"isInfinite", kClassification, is_infinite},
    {"where", kWhere,
     [](Call& c) { return c.b.where(truth(c, "condition"), c.operand("trueValue"), c.operand("falseValue")); }},

    {"abs", kOfSigned, unary<Abs>},
    {"neg", kOfSigned, unary<Neg>},
    {"sign", kOfSigned, unary<Sign>},
    {"ceil", kOfFloat, unary<Ceil>},
    {"floor", kOfFloat, unary<Floor>},
    {"roundEven", kOfFloat, unary<Round>},
    {"cos", kOfFloat, unary<Cos>},
    {"sin", kOfFloat, unary<Sin>},
    {"tan", kOfFloat, unary<Tan>},
    {"erf", kOfFloat, unary<Erf>},
    {"exp", kOfFloat, unary<Exp>},
    {"log", kOfFloat, unary<Log>},
    {"sqrt", kOfFloat, unary<Sqrt>},
    {"reciprocal", kOfFloat, [](Call& c) { return c.b.div(c.like_input(1.0), c.input()); }},
    {"identity", kOfAny, [](Call& c) { return c.input(); }},
    {"cast", kOfAny, cast},

    {"clamp", kOfAny, clamp},
    {"elu", kOfFloat, [](Call& c) { return ops::elu(c.b, c.input(), c.real("alpha", 1), 1, 1); }},
    {"gelu", kOfFloat, unary<Gelu>},
    {"hardSigmoid", kOfFloat,
     [](Call& c) -> Value { return affine(c, 0.2, 0.5).at_least(0).at_most(1).to(c.input()->dtype); }},
    {"hardSwish", kOfFloat, [](Call& c) { return ops::hard_swish(c.b, c.input()); }},
    {"leakyRelu", kOfFloat,
     [](Call& c) { return ops::leaky_relu(c.b, c.input(), c.b.scalar(c.real("alpha", 0.01), DType::Float32)); }},
    {"linear", kOfFloat, [](Call& c) -> Value { return affine(c, 1, 0).to(c.input()->dtype); }},
    {"prelu", kPrelu, [](Call& c) { return ops::leaky_relu(c.b, c.input(), c.operand("slope")); }},
    {"relu", kOfSigned, [](Call& c) { return ops::relu(c.b, c.input()); }},
    {"sigmoid", kOfFloat, unary<Sigmoid>},
    // Above 20 the logarithm adds nothing in float32.
    {"softplus", kOfFloat, [](Call& c) { return ops::softplus(c.b, c.input(), 1, 20); }},
    {"softsign", kOfFloat, softsign},
    {"tanh", kOfFloat, unary<Tanh>},

    {"quantizeLinear", kQuantize, quantize},
    {"dequantizeLinear", kDequantize,
     [](Call& c) { return ops::dequantize(c.b, c.input(), c.operand("scale"), zero_point(c)); }},
};

}  // namespace

std::span<const Rule> elementwise_rules() { return kElementwiseRules; }

}  // namespace tensorweld::webnn
