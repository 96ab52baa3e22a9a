// What a name in an ONNX graph stands for, and the element types that the IR lacks.
#pragma once

#include "formats/onnx.h"
#include "ops/formula.h"
#include "ops/narrow_floats.h"

namespace tensorweld::from_onnx {

using onnx::ElementType;
using ops::Formula;

/// A tensor, a sequence whose length is known at compile time, or neither for an absent optional.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): rules return these freely.
  Operand(Value value = nullptr, ElementType carried = ElementType::Undefined) : value(value), carried(carried) {}
  Operand(const Formula& formula) : value(formula) {}
  // NOLINTEND(google-explicit-constructor)

  /// Throws UserError unless it is one.
  Value tensor() const;
  ElementType type() const { return carried != ElementType::Undefined ? carried : onnx::element_type(tensor()->dtype); }

  Value value;
  /// The tensor's own type, where `value` has a wider one that holds its values exactly.
  ElementType carried = ElementType::Undefined;
  std::shared_ptr<const std::vector<Value>> sequence;
};

/// The dtype that holds the values of `type`. Throws UserError for strings and complex numbers.
DType carrier_dtype(ElementType type);
/// The dtype that holds the bits of one element.
DType bits_dtype(ElementType type);
/// Null for all but floating-point types.
const ops::FloatFormat* float_format(ElementType type);

/// `x` has `bits_dtype(type)`.
Operand from_bits(Builder& b, Value x, ElementType type);
Value to_bits(Builder& b, const Operand& x);
/// From a vector of uint8 in ONNX's packing.
Operand from_packed(Builder& b, Value bytes, const Shape& shape, ElementType type);

/// As ONNX's Cast. Integers wrap.
Operand convert(Builder& b, Value x, ElementType type, bool saturate = true);

}  // namespace tensorweld::from_onnx
