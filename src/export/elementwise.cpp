// The functions of ir/function.h, and casts.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "export/exporter.h"

namespace tensorweld::exporting {
namespace {

using enum Function;

/// The operator that does the same to floats.
const char* float_operator(Function function) {
  static const std::map<Function, const char*> operators = {{Neg, "Neg"},         {Abs, "Abs"},
                                                            {Floor, "Floor"},     {Ceil, "Ceil"},
                                                            {Round, "Round"},     {Sqrt, "Sqrt"},
                                                            {Exp, "Exp"},         {Log, "Log"},
                                                            {Sin, "Sin"},         {Cos, "Cos"},
                                                            {Tan, "Tan"},         {Asin, "Asin"},
                                                            {Acos, "Acos"},       {Atan, "Atan"},
                                                            {Sinh, "Sinh"},       {Cosh, "Cosh"},
                                                            {Tanh, "Tanh"},       {Asinh, "Asinh"},
                                                            {Acosh, "Acosh"},     {Atanh, "Atanh"},
                                                            {Sigmoid, "Sigmoid"}, {Erf, "Erf"},
                                                            {Gelu, "Gelu"},       {Add, "Add"},
                                                            {Sub, "Sub"},         {Mul, "Mul"},
                                                            {Div, "Div"},         {Pow, "Pow"},
                                                            {Min, "Min"},         {Max, "Max"},
                                                            {Where, "Where"},     {Less, "Less"},
                                                            {Equal, "Equal"},     {LessEqual, "LessOrEqual"}};
  const auto found = operators.find(function);
  return found == operators.end() ? nullptr : found->second;
}

/// The number that a Min or a Max of floats holds its first operand to.
std::optional<double> bound_of(Value node, Function function) {
  const std::optional<double> bound =
      node->is(function) && is_float(node->dtype) ? uniform_value(node->inputs[1]) : std::nullopt;
  return bound && std::isfinite(*bound) ? bound : std::nullopt;
}

}  // namespace

Placed Exporter::map(Value node) {
  const Function function = node->as<op::Map>()->function;
  // The operand that gives the result its shape and its layout.
  Value lead = node->inputs[0];
  const auto rank_as_lead = [](Value x) { return x->is<op::Broadcast>() ? 0 : x->stage == Stage::Call ? 2 : 1; };
  for (Value input : node->inputs) {
    if (rank_as_lead(input) > rank_as_lead(lead)) lead = input;
  }
  const Order order = placed_[lead->id].order;

  // The forms that engines fuse into convolutions.
  Value x = node->inputs[0];
  if (bound_of(node, Max) == 0.0) return {write_("Relu", {in_order(x, order)}), order};
  if (const auto low = bound_of(x, Max), high = bound_of(node, Min); low && high && *low <= *high) {
    const DType dtype = held(node->dtype);
    return {write_("Clip", {in_order(x->inputs[0], order), write_.scalar(*low, dtype), write_.scalar(*high, dtype)}),
            order};
  }

  std::vector<Name> operands;
  for (Value input : node->inputs) operands.push_back(input == lead ? in_order(input, order) : compact(input, order));
  // Engines fold a sum with weights into the product before it, but not a difference.
  if (function == Sub && is_float(node->dtype) && lead == x && x->stage == Stage::Call &&
      node->inputs[1]->stage == Stage::Load) {
    return {write_("Add", {operands[0], write_("Neg", {operands[1]})}), order};
  }
  return {apply(function, node->inputs.back()->dtype, operands, uniform_value(node->inputs.back())), order};
}

Placed Exporter::cast(Value node) {
  const DType from = node->inputs[0]->dtype;
  const DType to = node->dtype;
  auto [x, order] = placed_[node->inputs[0]->id];
  DType present = held(from);
  const auto convert = [&, &x = x](DType next) { x = write_.cast(x, std::exchange(present, next), next); };
  if (from == DType::UInt64 && is_float(to)) convert(from);
  if (is_float(from) && is_integer(to) && to != DType::UInt64) {
    if (options_.pin_edge_cases) x = write_("Where", {write_("IsNaN", {x}), write_.scalar(0.0, present), x});
    if (options_.pin_edge_cases || to != held(to)) convert(DType::Int64);
  }
  if (from != DType::Bool) convert(to);
  convert(held(to));
  return {x, order};
}

/// `last` is the last operand's value, where it has one everywhere.
Name Exporter::apply(Function function, DType dtype, const std::vector<Name>& x, std::optional<double> last) {
  if (function == NotEqual) return write_("Not", {write_("Equal", x)});
  if (function == Sign) {
    const Name zero = write_.scalar(0.0, held(dtype));
    const auto is_less = [&](const Name& a, const Name& b) {
      return write_.cast(apply(Less, dtype, {a, b}), DType::Bool, held(dtype));
    };
    return write_("Sub", {is_less(zero, x[0]), is_less(x[0], zero)});
  }
  if (dtype == DType::Bool) return apply_to_bools(function, x);
  return is_float(dtype) ? apply_to_floats(function, dtype, x) : apply_to_integers(function, dtype, x, last);
}

Name Exporter::rounded_up(const Name& remainder, const Name& divisor, DType dtype) {
  const Name zero = write_.scalar(0.0, dtype);
  const Name signs_differ = write_("Xor", {write_("Less", {remainder, zero}), write_("Less", {divisor, zero})});
  return write_("And", {write_("Not", {write_("Equal", {remainder, zero})}), signs_differ});
}

Name Exporter::apply_to_floats(Function function, DType dtype, std::vector<Name> x) {
  Writer& w = write_;
  // ONNX's Gelu has float32 constants.
  const bool is_too_coarse = ((function == Sigmoid || function == Silu) && options_.pin_edge_cases) ||
                             ((function == Gelu || function == GeluTanh) && dtype == DType::Float64);
  if (const char* type = float_operator(function); type != nullptr && !is_too_coarse) return w(type, x);
  if (function == Silu && !is_too_coarse) return w("Mul", {x[0], w("Sigmoid", x)});
  if (function == GeluTanh && !is_too_coarse) return w("Gelu", x, {{"approximate", std::string("tanh")}});

  const DType wide = compute_type(dtype);
  for (Name& operand : x) operand = w.cast(operand, held(dtype), wide);
  const Name& a = x.front();
  const Name& b = x.back();
  const auto number = [&](double value) { return w.scalar(value, wide); };
  const auto is = [&](const Name& operand, double value) { return w("Equal", {operand, number(value)}); };
  const auto is_negative = [&](const Name& operand) { return w("Less", {operand, number(0)}); };
  const auto remainder = [&] { return w("Mod", x, {{"fmod", int64_t{1}}}); };
  const auto spelled_out = [&]() -> Name {
    switch (function) {
      case Trunc: return w("Where", {is_negative(a), w("Ceil", x), w("Floor", x)});
      // Engines approximate it to an absolute error, which leaves nothing of a small probability.
      case Sigmoid: {
        const Name tail = w("Exp", {w("Neg", {w("Abs", x)})});
        const Name above = w("Max", {tail, w.cast(w("LessOrEqual", {number(0), a}), DType::Bool, wide)});
        return w("Div", {above, w("Add", {tail, number(1)})});
      }
      case Silu: return w("Div", {a, w("Add", {w("Exp", {w("Neg", x)}), number(1)})});
      case Gelu:
      case GeluTanh: {
        const Name cubic = w("Add", {a, w("Mul", {w("Pow", {a, number(3)}), number(0.044715)})});
        const Name gate = function == Gelu ? w("Erf", {w("Div", {a, number(std::numbers::sqrt2)})})
                                           : w("Tanh", {w("Mul", {cubic, number(std::sqrt(2 / std::numbers::pi))})});
        return w("Mul", {w("Mul", {a, number(0.5)}), w("Add", {gate, number(1)})});
      }
      case Rsqrt: return w("Reciprocal", {w("Sqrt", x)});
      // Neither this form nor the next cancels near 0.
      case Expm1: return w("Mul", {w("Tanh", {w("Mul", {a, number(0.5)})}), w("Add", {w("Exp", x), number(1)})});
      case Log1p: {
        const Name sum = w("Add", {a, number(1)});
        const Name corrected = w("Mul", {w("Log", {sum}), w("Div", {a, w("Sub", {sum, number(1)})})});
        return w("Where", {w("Or", {is(sum, 1), is(a, HUGE_VAL)}), a, corrected});
      }
      case Rem: return remainder();
      case FloorMod: return w("Where", {rounded_up(remainder(), b, wide), w("Add", {remainder(), b}), remainder()});
      case FloorDiv: {
        const Name whole = w("Round", {w("Div", {w("Sub", {a, remainder()}), b})});
        const Name floor = w("Sub", {whole, w.cast(rounded_up(remainder(), b, wide), DType::Bool, wide)});
        return w("Where", {is(b, 0), w("Div", x), floor});
      }
      case Atan2: {
        const auto has_sign = [&](const Name& v) {
          return w("Or", {is_negative(v), is_negative(w("Reciprocal", {v}))});
        };
        const std::vector<Name> sides{w("Abs", {a}), w("Abs", {b})};
        const Name if_equal = w.cast(w("Not", {is(a, 0)}), DType::Bool, wide);
        const Name acute = w("Atan", {w("Where", {w("Equal", sides), if_equal, w("Div", sides)})});
        const Name angle = w("Where", {has_sign(b), w("Sub", {number(std::numbers::pi), acute}), acute});
        return w("Mul", {angle, w("Where", {has_sign(a), number(-1), number(1)})});
      }
      default: throw InternalError("{} does not take {}", info(function).name, dtype);
    }
  };
  return w.cast(spelled_out(), wide, held(dtype));
}

Name Exporter::apply_to_integers(Function function, DType dtype, const std::vector<Name>& x,
                                 std::optional<double> last) {
  Writer& w = write_;
  const DType wide = held(dtype);
  const Name& a = x.front();
  const Name& b = x.back();
  const auto number = [&](int64_t value) { return w.scalar(value, wide); };
  const auto is = [&](const Name& operand, int64_t value) { return w("Equal", {operand, number(value)}); };
  // A uint64 is held as its bits, which serve for all but order and division.
  const DType ordered = dtype == DType::UInt64 ? dtype : wide;
  const auto in_order_of_size = [&](const char* type, const Name& left, const Name& right) {
    return w(type, {w.cast(left, wide, ordered), w.cast(right, wide, ordered)});
  };
  // The processor traps on a divisor of 0, and on the least integer over -1.
  const bool is_safe = last && *last > 0;
  const auto quotient = [&]() -> Name {
    if (is_safe) return w.cast(in_order_of_size("Div", a, b), ordered, wide);
    const Name is_odd_one = is_unsigned(dtype) ? is(b, 0) : w("Or", {is(b, 0), is(b, -1)});
    const Name regular = w.cast(in_order_of_size("Div", a, w("Where", {is_odd_one, number(1), b})), ordered, wide);
    return w("Where", {is_odd_one, w("Mul", x), regular});
  };
  const auto remainder = [&]() -> Name {
    const Name rest = w("Sub", {a, w("Mul", {quotient(), b})});
    return is_safe ? rest : w("Where", {is(b, 0), number(0), rest});
  };
  const auto step = [&] { return w.cast(rounded_up(remainder(), b, wide), DType::Bool, wide); };

  switch (function) {
    case Equal:
    case Where: return w(float_operator(function), x);
    case Less:
    case LessEqual: return in_order_of_size(float_operator(function), a, b);
    case Min: return w("Where", {in_order_of_size("Less", a, b), a, b});
    case Max: return w("Where", {in_order_of_size("Less", a, b), b, a});
    case Abs: return is_unsigned(dtype) ? a : wrap(w("Abs", x), dtype);
    case Not: return wrap(w("Sub", {number(-1), a}), dtype);
    case And: return w("BitwiseAnd", x);
    case Or: return w("BitwiseOr", x);
    case Xor: return w("BitwiseXor", x);
    case Div: return wrap(quotient(), dtype);
    case Rem: return remainder();
    case FloorDiv: return is_unsigned(dtype) ? quotient() : wrap(w("Sub", {quotient(), step()}), dtype);
    case FloorMod: return is_unsigned(dtype) ? remainder() : w("Add", {remainder(), w("Mul", {step(), b})});
    case Pow: return wrap(integer_power(dtype, a, b, last), dtype);
    default: return wrap(w(float_operator(function), x), dtype);
  }
}

/// By squaring, since ONNX's Pow may round through floats.
Name Exporter::integer_power(DType dtype, Name base, const Name& exponent, std::optional<double> known) {
  Writer& w = write_;
  const DType wide = held(dtype);
  const auto number = [&](int64_t value) { return w.scalar(value, wide); };
  Name power = number(1);
  if (!is_unsigned(dtype)) {
    const Name is_whole = w("Or", {w("LessOrEqual", {number(0), exponent}), w("Equal", {w("Abs", {base}), number(1)})});
    power = w.cast(is_whole, DType::Bool, wide);
  }
  const int bits = known && *known >= 1 ? std::ilogb(*known) + 1 : 8 * byte_size(dtype);
  Name rest = exponent;
  for (int bit = 0; bit < bits; ++bit) {
    const Name half = apply(Div, dtype, {rest, number(2)}, 2);
    const Name is_even = w("Equal", {w("Add", {half, half}), rest});
    power = w("Mul", {power, w("Where", {is_even, number(1), base})});
    base = w("Mul", {base, base});
    rest = half;
  }
  return power;
}

Name Exporter::apply_to_bools(Function function, const std::vector<Name>& x) {
  Writer& w = write_;
  switch (function) {
    case Not: return w("Not", x);
    case And:
    case Min: return w("And", x);
    case Or:
    case Max: return w("Or", x);
    case Xor: return w("Xor", x);
    case Equal: return w("Equal", x);
    case Less: return w("And", {w("Not", {x[0]}), x[1]});
    case LessEqual: return w("Or", {w("Not", {x[0]}), x[1]});
    case Where: return w("Or", {w("And", {x[0], x[1]}), w("And", {w("Not", {x[0]}), x[2]})});
    default: throw InternalError("{} does not take bool", info(function).name);
  }
}

}  // namespace tensorweld::exporting
