// Stands in for <cmath>, <cstdint> and <cstring>, which take longer to compile than most kernels.
#pragma once

using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;

#define memcpy __builtin_memcpy

#define TW_UNARY(name)                                          \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define TW_BINARY(name)                                                     \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }

// clang-format off
namespace std {
TW_UNARY(fabs) TW_UNARY(floor) TW_UNARY(ceil) TW_UNARY(rint) TW_UNARY(trunc) TW_UNARY(sqrt) TW_UNARY(erf)
TW_UNARY(erfc) TW_UNARY(exp) TW_UNARY(expm1) TW_UNARY(log) TW_UNARY(log1p)
TW_UNARY(sin) TW_UNARY(cos) TW_UNARY(tan) TW_UNARY(asin) TW_UNARY(acos) TW_UNARY(atan)
TW_UNARY(sinh) TW_UNARY(cosh) TW_UNARY(tanh) TW_UNARY(asinh) TW_UNARY(acosh) TW_UNARY(atanh)
TW_BINARY(atan2) TW_BINARY(fmod) TW_BINARY(pow)
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
}
// clang-format on
