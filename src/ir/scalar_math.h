// The scalar functions of function.h, on compute types. The host compiler and NVRTC both compile this file.
//
// Integer arithmetic wraps, and no operand is undefined behaviour.
#pragma once

#include "ir/scalar_types.h"

#ifdef __CUDACC__
#define TW_LIBM
#else
#include <cmath>
#define TW_LIBM std
#endif

namespace tensorweld::math {

template <class T>
inline constexpr bool kIsSigned = static_cast<T>(-1) < static_cast<T>(0);

/// An integer in an unsigned type that is not promoted to `int`, and so wraps.
template <class T>
TW_INLINE auto wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else if constexpr (sizeof(T) <= sizeof(uint32_t)) {
    return static_cast<uint32_t>(x);
  } else {
    return static_cast<uint64_t>(x);
  }
}

template <class T>
TW_INLINE bool is_negative(T x) {
  if constexpr (kIsSigned<T>) {
    return x < 0;
  } else {
    return false;
  }
}

// Functions of floats

#define TW_FROM_LIBM(name, libm_name) \
  template <class T>                  \
  TW_INLINE T name(T x) {             \
    return TW_LIBM::libm_name(x);     \
  }
TW_FROM_LIBM(floor, floor)
TW_FROM_LIBM(ceil, ceil)
TW_FROM_LIBM(round_even, rint)
TW_FROM_LIBM(trunc, trunc)
TW_FROM_LIBM(sqrt, sqrt)
TW_FROM_LIBM(exp, exp)
TW_FROM_LIBM(expm1, expm1)
TW_FROM_LIBM(log, log)
TW_FROM_LIBM(log1p, log1p)
TW_FROM_LIBM(sin, sin)
TW_FROM_LIBM(cos, cos)
TW_FROM_LIBM(tan, tan)
TW_FROM_LIBM(asin, asin)
TW_FROM_LIBM(acos, acos)
TW_FROM_LIBM(atan, atan)
TW_FROM_LIBM(sinh, sinh)
TW_FROM_LIBM(cosh, cosh)
TW_FROM_LIBM(tanh, tanh)
TW_FROM_LIBM(asinh, asinh)
TW_FROM_LIBM(acosh, acosh)
TW_FROM_LIBM(atanh, atanh)
TW_FROM_LIBM(erf, erf)
#undef TW_FROM_LIBM

template <class T>
TW_INLINE T atan2(T y, T x) {
  return TW_LIBM::atan2(y, x);
}

template <class T>
TW_INLINE T rsqrt(T x) {
#ifdef __CUDA_ARCH__
  return ::rsqrt(x);
#else
  return 1 / sqrt(x);
#endif
}

/// The exponential is of a negative number, so that it cannot overflow where the result is still subnormal.
template <class T>
TW_INLINE T sigmoid(T x) {
  const T tail = exp(-TW_LIBM::fabs(x));
  return (x < 0 ? tail : 1) / (1 + tail);
}

template <class T>
TW_INLINE T silu(T x) {
  return x * sigmoid(x);
}

/// Written with erfc, as 1 + erf cancels for negative `x`.
template <class T>
TW_INLINE T gelu(T x) {
  constexpr double kRootOfHalf = 0.70710678118654752440;
  constexpr auto kHigh = static_cast<T>(kRootOfHalf);
  constexpr auto kLow = static_cast<T>(kRootOfHalf - kHigh);
  const T t = -x * kHigh;
  // The tail falls so steeply that it would magnify the rounding of `t` a hundred times.
  const T lost = TW_LIBM::fma(-x, kHigh, -t) - x * kLow;
  return static_cast<T>(0.5) * x * TW_LIBM::erfc(t) * (t > 1 && t < 32 ? 1 - 2 * t * lost : 1);
}

/// Written with (1 + tanh(u)) / 2 = sigmoid(2 u), which is cheaper and does not cancel for negative `x`.
template <class T>
TW_INLINE T gelu_tanh(T x) {
  constexpr double kTwiceRootOfTwoOverPi = 1.59576912160573071176;
  constexpr auto kLinear = static_cast<T>(kTwiceRootOfTwoOverPi);
  constexpr auto kCubic = static_cast<T>(kTwiceRootOfTwoOverPi * 0.044715);
  return x * sigmoid(x * (kLinear + kCubic * x * x));
}

// Functions of numbers

template <class T>
TW_INLINE T add(T a, T b) {
  return static_cast<T>(wrapping(a) + wrapping(b));
}

template <class T>
TW_INLINE T sub(T a, T b) {
  return static_cast<T>(wrapping(a) - wrapping(b));
}

template <class T>
TW_INLINE T mul(T a, T b) {
  return static_cast<T>(wrapping(a) * wrapping(b));
}

template <class T>
TW_INLINE T neg(T x) {
  if constexpr (kIsFloat<T>) {
    return -x;
  } else {
    return sub<T>(0, x);
  }
}

template <class T>
TW_INLINE T abs(T x) {
  if constexpr (kIsFloat<T>) {
    return TW_LIBM::fabs(x);
  } else {
    return is_negative(x) ? neg(x) : x;
  }
}

/// NaN gives 0.
template <class T>
TW_INLINE T sign(T x) {
  return static_cast<T>(static_cast<int>(x > 0) - static_cast<int>(is_negative(x)));
}

template <class T>
TW_INLINE T div(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == static_cast<T>(-1)) return neg(a);
  }
  return static_cast<T>(a / b);
}

/// The remainder with the sign of `a`.
template <class T>
TW_INLINE T rem(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return TW_LIBM::fmod(a, b);
  } else {
    return b == 0 || (kIsSigned<T> && b == static_cast<T>(-1)) ? 0 : static_cast<T>(a % b);
  }
}

/// Whether a division that truncated, leaving `remainder`, rounded up.
template <class T>
TW_INLINE bool rounded_up(T remainder, T divisor) {
  return remainder != 0 && is_negative(remainder) != is_negative(divisor);
}

/// The remainder with the sign of `b`.
template <class T>
TW_INLINE T mod_floor(T a, T b) {
  const T remainder = rem(a, b);
  return rounded_up(remainder, b) ? add(remainder, b) : remainder;
}

template <class T>
TW_INLINE T div_floor(T a, T b) {
  const T remainder = rem(a, b);
  T quotient = div(a, b);
  if constexpr (kIsFloat<T>) {
    if (b == 0) return quotient;
    // a / b may round up to a whole number, as 1 / 0.1 does. Without the remainder it is whole but for rounding.
    quotient = round_even((a - remainder) / b);
  }
  return rounded_up(remainder, b) ? sub<T>(quotient, 1) : quotient;
}

/// A negative integer exponent gives the truncated reciprocal: 0 unless the base is 1 or -1.
template <class T>
TW_INLINE T pow(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return TW_LIBM::pow(base, exponent);
  } else {
    if (is_negative(exponent) && abs(base) != 1) return 0;
    T power = 1;
    for (auto bits = wrapping(exponent); bits != 0; bits >>= 1) {
      if ((bits & 1) != 0) power = mul(power, base);
      base = mul(base, base);
    }
    return power;
  }
}

// Functions of bits

template <class T>
TW_INLINE T bit_not(T x) {
  if constexpr (kIsSame<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

template <class T>
TW_INLINE T bit_and(T a, T b) {
  return static_cast<T>(a & b);
}

template <class T>
TW_INLINE T bit_or(T a, T b) {
  return static_cast<T>(a | b);
}

template <class T>
TW_INLINE T bit_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}

// Functions of any type

template <class T>
TW_INLINE bool equal(T a, T b) {
  return a == b;
}

template <class T>
TW_INLINE bool not_equal(T a, T b) {
  return a != b;
}

template <class T>
TW_INLINE bool less(T a, T b) {
  return a < b;
}

template <class T>
TW_INLINE bool less_equal(T a, T b) {
  return a <= b;
}

template <class T>
TW_INLINE T where(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
TW_INLINE T minimum(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (kIsSame<T, float>) {
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  } else
#endif
  {
    a = a < b || not_equal(a, a) ? a : b;
  }
  return a;
}

template <class T>
TW_INLINE T maximum(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (kIsSame<T, float>) {
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  } else
#endif
  {
    a = b < a || not_equal(a, a) ? a : b;
  }
  return a;
}

}  // namespace tensorweld::math

#undef TW_LIBM
