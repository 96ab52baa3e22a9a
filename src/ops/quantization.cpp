#include "ops/quantization.h"

#include "ops/formula.h"
#include "ops/movement.h"

namespace tensorweld::ops {
namespace {

/// Each block's value for each of its elements.
Formula per_element(Builder& b, Value blocks, Value x) {
  for (int axis = -blocks->rank(); axis < 0; ++axis) {
    if (blocks->dim(axis) != 1) {
      blocks = repeat_elements(b, blocks, axis, exact_div(x->dim(axis), blocks->dim(axis)).value());
    }
  }
  return {b, blocks};
}

/// The cheapest type in which sums of `dtype`'s values are exact.
DType exact_type(DType dtype) { return byte_size(dtype) < 4 ? DType::Float32 : DType::Int64; }

}  // namespace

Value quantize(Builder& b, Value x, Value scale, Value zero_point, DType dtype, int bits) {
  const auto levels = static_cast<double>(int64_t{1} << bits);
  const double lowest = is_unsigned(dtype) ? 0 : -levels / 2;
  Formula level = (Formula(b, x).widened() / per_element(b, scale, x).widened()).apply(Function::Round);
  // Adding the zero point must not overflow.
  if (is_integer(exact_type(dtype))) level = level.at_least(-levels).at_most(levels).to(exact_type(dtype));
  if (zero_point != nullptr) level = level + per_element(b, zero_point, x).to(level->dtype);
  return level.at_least(lowest).at_most(lowest + levels - 1).to(dtype);
}

Value dequantize(Builder& b, Value x, Value scale, Value zero_point) {
  Formula level = Formula(b, x).to(exact_type(x->dtype));
  if (zero_point != nullptr) level = level - per_element(b, zero_point, x).to(level->dtype);
  return (level.to(compute_type(scale->dtype)) * per_element(b, scale, x).widened()).to(scale->dtype);
}

Value unpack_nibbles(Builder& b, Value bytes, const Shape& shape, DType dtype) {
  const Formula pairs(b, insert_axis(b, bytes, 1));
  const Formula halves = pairs.where(Formula(b, b.iota(2)).equals(0), pairs / 16) & 15;
  const Formula values =
      Formula(b, b.reshape(b.slice(b.reshape(halves, {halves->elements()}), 0, 0, element_count(shape)), shape))
          .to(dtype);
  return dtype == DType::Int8 ? values.apply(Function::Xor, 8) - 8 : values;
}

Value pack_nibbles(Builder& b, Value x) {
  const Size count = ceil_div(x->elements(), 2);
  Value halves = Formula(b, b.reshape(x, {x->elements()})).to(DType::UInt8) & 15;
  halves = b.pad(halves, b.scalar(false, DType::UInt8), 0, 0, count * 2 - x->elements());
  return Formula(b, b.slice(halves, 0, 1, count, 2)) * 16 + b.slice(halves, 0, 0, count, 2);
}

}  // namespace tensorweld::ops
