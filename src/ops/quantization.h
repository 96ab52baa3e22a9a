// Linear quantisation. A scale and a zero point share one shape, which is aligned to the right of the tensor's and
// divides it into blocks. The zero point may be null.
#pragma once

#include "ops/narrow_floats.h"

namespace tensorweld::ops {

/// `x / scale + zero_point`, rounded to even and saturated to `bits` bits, at most 32, of the integer type `dtype`.
Value quantize(Builder& b, Value x, Value scale, Value zero_point, DType dtype, int bits);
/// The same for a floating-point format, whose values it gives in float32.
Value quantize_to_format(Builder& b, Value x, Value scale, Value zero_point, const FloatFormat& format, bool saturate);
/// `(x - zero_point) * scale`, in the scale's dtype.
Value dequantize(Builder& b, Value x, Value scale, Value zero_point);

struct Quantized {
  Value levels, scale, zero_point;
};
/// To uint8, over a range that holds 0 and all of `x`.
Quantized quantize_dynamically(Builder& b, Value x);

/// `x - zero_point` in int32.
Value without_zero_point(Builder& b, Value x, Value zero_point);
/// The product in int32 of 8-bit matrices less their zero points, which may differ between the rows of `left` and
/// between the columns of `right`.
Value integer_matmul(Builder& b, Value left, Value left_zero, Value right, Value right_zero);

/// Weights [columns, depth], quantised to `bits` bits and dequantised to `dtype`, with a scale and a zero point fitted
/// to each `group` along the depth.
Value round_to_levels(Builder& b, Value weights, int bits, int64_t group, DType dtype);

/// From a vector of uint8, each holding two 4-bit elements with the first in the low half, to int8 or uint8.
Value unpack_nibbles(Builder& b, Value bytes, const Shape& shape, DType dtype);
Value pack_nibbles(Builder& b, Value x);

/// Replaces each integer along the last axis by its `count` lowest digits, the lowest first, in int64.
Value split_digits(Builder& b, Value x, int64_t radix, int64_t count);
/// The reverse. A last group that is short is filled with zeros.
Value join_digits(Builder& b, Value digits, int64_t radix, int64_t count);
/// The first `count` codes of `bits` bits, in int64, from rows of unsigned words that hold them from the lowest bit up.
Value unpack_bits(Builder& b, Value words, int bits, const Size& count);

}  // namespace tensorweld::ops
