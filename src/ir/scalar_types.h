// Element types and their conversions. The host compiler and NVRTC both compile this file.
#pragma once

#ifdef __CUDACC__
#define TW_INLINE __device__ __forceinline__
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
#else
#include <cstdint>
#include <cstring>
#define TW_INLINE inline
#endif

namespace tensorweld {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
struct Float8 {
  uint8_t bits;
};

template <class A, class B>
inline constexpr bool kIsSame = false;
template <class A>
inline constexpr bool kIsSame<A, A> = true;
template <class T>
inline constexpr bool kIsNarrowFloat = kIsSame<T, Half> || kIsSame<T, BFloat16>;
template <class T>
inline constexpr bool kIsFloat = kIsNarrowFloat<T> || kIsSame<T, Float8> || kIsSame<T, float> || kIsSame<T, double>;

template <class To, class From>
TW_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// A value in the type that arithmetic on it is done in.
template <class T>
TW_INLINE T widen(T x) {
  return x;
}
TW_INLINE float widen(BFloat16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }
TW_INLINE float widen(Half x) {
#ifdef __CUDACC__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const uint32_t sign = (x.bits & 0x8000U) << 16;
  const uint32_t magnitude = (x.bits & 0x7fffU) << 13;
  // Scaling moves the exponent's bias from 15 to 127, and normalises subnormals.
  const auto finite = bit_cast<uint32_t>(bit_cast<float>(magnitude) * 0x1p112F);
  return bit_cast<float>(sign | (magnitude >= 0x0f800000U ? magnitude | 0x7f800000U : finite));
#endif
}
TW_INLINE float widen(Float8 x) {
  // In a half's upper bits, the exponent's bias is too large by 8.
  const uint32_t magnitude = x.bits & 0x7fU;
  const uint32_t half = (x.bits & 0x80U) << 8 | (magnitude == 0x7fU ? 0x7e00U : magnitude << 7);
  return widen(Half{static_cast<uint16_t>(half)}) * 0x1p8F;
}

TW_INLINE Half round_to_half(float x) {
#ifdef __CUDACC__
  Half narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
#else
  const uint32_t sign = bit_cast<uint32_t>(x) >> 16 & 0x8000U;
  const uint32_t magnitude = bit_cast<uint32_t>(x) & 0x7fffffffU;
  uint32_t bits = 0;
  if (magnitude >= 0x47800000U) {
    bits = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  } else if (magnitude < 0x38800000U) {
    // The last place of 0.5 is that of a subnormal half, so the addition does the rounding.
    bits = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - bit_cast<uint32_t>(0.5F);
  } else {
    bits = (magnitude - (112U << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  }
  return {static_cast<uint16_t>(sign | bits)};
#endif
}

TW_INLINE BFloat16 round_to_bfloat16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  BFloat16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
#else
  const auto bits = bit_cast<uint32_t>(x);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return {0x7fc0};
  return {static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16)};
#endif
}

/// The bits of two Float8, which saturate.
TW_INLINE uint16_t round_to_float8_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
#else
  const auto bits_of = [](float x) -> uint32_t {
    const uint32_t sign = bit_cast<uint32_t>(x) >> 24 & 0x80U;
    const uint32_t magnitude = bit_cast<uint32_t>(x) & 0x7fffffffU;
    if (magnitude > 0x7f800000U) return 0x7fU;
    if (magnitude >= 0x43e00000U) return sign | 0x7eU;
    if (magnitude >= 0x3c800000U) return sign | (magnitude - (120U << 23) + 0x7ffffU + (magnitude >> 20 & 1U)) >> 20;
    // The last place of 2^14 is that of a subnormal Float8.
    return sign | (bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0x1p14F) - bit_cast<uint32_t>(0x1p14F));
  };
  return static_cast<uint16_t>(bits_of(low) | bits_of(high) << 8);
#endif
}

/// Floats round to nearest even. A float becomes an integer by truncating to 64 bits, then wrapping; NaN gives 0.
template <class To, class From>
TW_INLINE To convert(From x) {
  if constexpr (kIsSame<To, From>) {
    return x;
  } else if constexpr (kIsSame<To, Half>) {
    return round_to_half(static_cast<float>(widen(x)));
  } else if constexpr (kIsSame<To, BFloat16>) {
    return round_to_bfloat16(static_cast<float>(widen(x)));
  } else if constexpr (kIsSame<To, Float8>) {
    return {static_cast<uint8_t>(round_to_float8_pair(static_cast<float>(widen(x)), 0))};
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kIsSame<To, bool>) {
    using Wide = decltype(widen(x));
    constexpr Wide kEdge = 0x1p63;
    constexpr int64_t kLargest = 0x7fffffffffffffff;
    const Wide wide = widen(x);
    if (kIsSame<To, uint64_t> && wide >= kEdge && wide < 2 * kEdge) return static_cast<To>(wide);
    if (wide >= -kEdge && wide < kEdge) return static_cast<To>(static_cast<int64_t>(wide));
    return static_cast<To>(wide > 0 ? kLargest : wide < 0 ? -kLargest - 1 : 0);
  } else {
    return static_cast<To>(widen(x));
  }
}

}  // namespace tensorweld
