// Quicker forms of scalar functions, for results that are rounded to 16 bits. Each is far closer than that rounding.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld::approximate {

TW_INLINE float exp(float x) { return exp2_fast(x * kLog2E); }
TW_INLINE float sigmoid(float x) { return reciprocal_fast(1 + exp(-x)); }
TW_INLINE float silu(float x) { return x * sigmoid(x); }
TW_INLINE float tanh(float x) { return math::abs(x) < 0.03F ? x - x * x * x * (1.F / 3) : 2 * sigmoid(2 * x) - 1; }
TW_INLINE float gelu_tanh(float x) { return x * sigmoid(x * (1.59576912F + 0.0713548163F * x * x)); }

/// GELU is max(x, 0) - t erfc(t / sqrt 2) / 2 with t = |x|. This fit of the tail is within 6e-7 of it.
TW_INLINE float gelu(float x) {
  const float t = math::minimum(math::abs(x), 16.F);
  const float log2_tail =
      ((((-4.87628987e-4F * t + 7.19441386e-3F) * t - 5.21318164e-2F) * t - 0.459619828F) * t - 1.15098241F) * t -
      1.00000507F;
  return math::maximum(x, 0.F) - t * exp2_fast(log2_tail);
}

/// For a positive literal `b`. A full division is slow, and slower still for a zero, which black pixels are.
TW_INLINE float div(float a, float b) {
  const float rough = a * (1 / b);
  const float corrected = multiply_add(-multiply_add(rough, b, -a), 1 / b, rough);
  return corrected == corrected ? corrected : rough;
}

}  // namespace tensorweld::approximate
