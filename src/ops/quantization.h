// Linear quantisation. A scale and a zero point share one shape, which is aligned to the right of the tensor's and
// divides it into blocks. The zero point may be null.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// `x / scale + zero_point`, rounded to even and saturated to `bits` bits, at most 32, of the integer type `dtype`.
Value quantize(Builder& b, Value x, Value scale, Value zero_point, DType dtype, int bits);
/// `(x - zero_point) * scale`, in the scale's dtype.
Value dequantize(Builder& b, Value x, Value scale, Value zero_point);

/// From a vector of uint8, each holding two 4-bit elements with the first in the low half, to int8 or uint8.
Value unpack_nibbles(Builder& b, Value bytes, const Shape& shape, DType dtype);
Value pack_nibbles(Builder& b, Value x);

}  // namespace tensorweld::ops
