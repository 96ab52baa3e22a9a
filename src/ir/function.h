#pragma once

#include <cstdint>
#include <string_view>

namespace tensorweld {

/// Which dtypes a function takes. All operands share one dtype, apart from the condition of `where`.
enum class Domain : uint8_t { Any, Number, Float, Bits };

// X(enumerator, its function in scalar_math.h, operands, domain, whether the result is bool)
#define TW_FUNCTIONS(X)                    \
  X(Neg, neg, 1, Number, false)            \
  X(Abs, abs, 1, Number, false)            \
  X(Sign, sign, 1, Number, false)          \
  X(Not, bit_not, 1, Bits, false)          \
  X(Floor, floor, 1, Float, false)         \
  X(Ceil, ceil, 1, Float, false)           \
  X(Round, round_even, 1, Float, false)    \
  X(Trunc, trunc, 1, Float, false)         \
  X(Sqrt, sqrt, 1, Float, false)           \
  X(Rsqrt, rsqrt, 1, Float, false)         \
  X(Exp, exp, 1, Float, false)             \
  X(Expm1, expm1, 1, Float, false)         \
  X(Log, log, 1, Float, false)             \
  X(Log1p, log1p, 1, Float, false)         \
  X(Sin, sin, 1, Float, false)             \
  X(Cos, cos, 1, Float, false)             \
  X(Tan, tan, 1, Float, false)             \
  X(Asin, asin, 1, Float, false)           \
  X(Acos, acos, 1, Float, false)           \
  X(Atan, atan, 1, Float, false)           \
  X(Sinh, sinh, 1, Float, false)           \
  X(Cosh, cosh, 1, Float, false)           \
  X(Tanh, tanh, 1, Float, false)           \
  X(Asinh, asinh, 1, Float, false)         \
  X(Acosh, acosh, 1, Float, false)         \
  X(Atanh, atanh, 1, Float, false)         \
  X(Erf, erf, 1, Float, false)             \
  X(Sigmoid, sigmoid, 1, Float, false)     \
  X(Silu, silu, 1, Float, false)           \
  X(Gelu, gelu, 1, Float, false)           \
  X(GeluTanh, gelu_tanh, 1, Float, false)  \
  X(Add, add, 2, Number, false)            \
  X(Sub, sub, 2, Number, false)            \
  X(Mul, mul, 2, Number, false)            \
  X(Div, div, 2, Number, false)            \
  X(FloorDiv, div_floor, 2, Number, false) \
  X(Rem, rem, 2, Number, false)            \
  X(FloorMod, mod_floor, 2, Number, false) \
  X(Pow, pow, 2, Number, false)            \
  X(Atan2, atan2, 2, Float, false)         \
  X(Min, minimum, 2, Any, false)           \
  X(Max, maximum, 2, Any, false)           \
  X(And, bit_and, 2, Bits, false)          \
  X(Or, bit_or, 2, Bits, false)            \
  X(Xor, bit_xor, 2, Bits, false)          \
  X(Equal, equal, 2, Any, true)            \
  X(NotEqual, not_equal, 2, Any, true)     \
  X(Less, less, 2, Any, true)              \
  X(LessEqual, less_equal, 2, Any, true)   \
  X(Where, where, 3, Any, false)

/// A scalar function. Min and Max propagate NaN. On integers, Div and Rem truncate, and dividing by zero gives zero.
enum class Function : uint8_t {
#define TW_ENUMERATOR(enumerator, ...) enumerator,
  TW_FUNCTIONS(TW_ENUMERATOR)
#undef TW_ENUMERATOR
};

struct FunctionInfo {
  std::string_view name;
  int operands;
  Domain domain;
  bool gives_bool;
};

inline constexpr FunctionInfo kFunctions[] = {
#define TW_INFO(enumerator, name, operands, domain, gives_bool) {#name, operands, Domain::domain, gives_bool},
    TW_FUNCTIONS(TW_INFO)
#undef TW_INFO
};

constexpr const FunctionInfo& info(Function function) { return kFunctions[static_cast<int>(function)]; }

}  // namespace tensorweld
