// Floating-point formats by arithmetic, for those that have no dtype, and for the bits of those that have one.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// A format with no mantissa has no sign, no zero and no subnormal numbers either.
struct FloatFormat {
  enum class Specials : uint8_t {
    Ieee,               ///< The largest exponent holds infinity and NaN.
    NanIsLargest,       ///< All bits set is NaN, and there is no infinity.
    NanIsNegativeZero,  ///< There is no infinity.
    None,               ///< NaN becomes zero.
  };

  int exponent_bits, mantissa_bits, bias;
  Specials specials;

  bool operator==(const FloatFormat&) const = default;
};

/// The format of DType::Float8.
constexpr FloatFormat kFloat8{4, 3, 7, FloatFormat::Specials::NanIsLargest};

/// The values of integers that hold the format's bits, in float32, or in float64 if the format needs it.
Value decode_float(Builder& b, Value bits, const FloatFormat& format);
/// The bits, in int64, of values that the format holds exactly. Every NaN gives the same bits.
Value encode_float(Builder& b, Value x, const FloatFormat& format);
/// The nearest values of the format to float32 ones, with ties to even. Those that are too large become the largest
/// if `saturate`, and else infinity or NaN.
Value round_to_format(Builder& b, Value x, const FloatFormat& format, bool saturate);

enum class Rounding : uint8_t { Up, Down, Nearest };
/// Magnitudes as powers of two from 2^-127 to 2^127. Those outside become the nearest if `saturate`, and else NaN.
Value round_to_power_of_two(Builder& b, Value x, Rounding rounding, bool saturate);

}  // namespace tensorweld::ops
