#include "frontend/onnx/operand.h"

#include "base/error.h"
#include "ops/quantization.h"

namespace tensorweld::from_onnx {
namespace {

using Specials = ops::FloatFormat::Specials;

constexpr std::pair<ElementType, ops::FloatFormat> kFloatFormats[] = {
    {ElementType::Double, {11, 52, 1023, Specials::Ieee}},
    {ElementType::Float, {8, 23, 127, Specials::Ieee}},
    {ElementType::Float16, {5, 10, 15, Specials::Ieee}},
    {ElementType::BFloat16, {8, 7, 127, Specials::Ieee}},
    {ElementType::Float8E4M3FN, ops::kFloat8},
    {ElementType::Float8E4M3FNUZ, {4, 3, 8, Specials::NanIsNegativeZero}},
    {ElementType::Float8E5M2, {5, 2, 15, Specials::Ieee}},
    {ElementType::Float8E5M2FNUZ, {5, 2, 16, Specials::NanIsNegativeZero}},
    {ElementType::Float8E8M0, {8, 0, 127, Specials::NanIsLargest}},
    {ElementType::Float6E2M3, {2, 3, 1, Specials::None}},
    {ElementType::Float6E3M2, {3, 2, 3, Specials::None}},
    {ElementType::Float4E2M1, {2, 1, 1, Specials::None}},
};

bool is_signed(ElementType type) { return type == ElementType::Int2 || type == ElementType::Int4; }

}  // namespace

Value Operand::tensor() const {
  if (value == nullptr) throw UserError("expected a tensor, got {}", sequence ? "a sequence" : "nothing");
  return value;
}

const ops::FloatFormat* float_format(ElementType type) {
  for (const auto& [candidate, format] : kFloatFormats) {
    if (candidate == type) return &format;
  }
  return nullptr;
}

DType carrier_dtype(ElementType type) {
  if (const std::optional<DType> dtype = onnx::dtype_of(type)) return *dtype;
  if (float_format(type) != nullptr) return DType::Float32;
  const int bits = onnx::bit_width(type);
  if (bits == 2 || bits == 4) return is_signed(type) ? DType::Int8 : DType::UInt8;
  throw UserError("tensors of the type {} are not supported", onnx::name_of(type));
}

DType bits_dtype(ElementType type) {
  const DType carrier = carrier_dtype(type);
  return onnx::dtype_of(type) ? carrier : DType::UInt8;
}

Operand from_bits(Builder& b, Value x, ElementType type) {
  if (onnx::dtype_of(type)) return x;
  const ops::FloatFormat* format = float_format(type);
  return format != nullptr ? Operand(ops::decode_float(b, x, *format), type) : convert(b, x, type);
}

Value to_bits(Builder& b, const Operand& x) {
  if (x.carried == ElementType::Undefined) return x.value;
  const ops::FloatFormat* format = float_format(x.carried);
  const Formula bits(b, format != nullptr ? ops::encode_float(b, x.value, *format) : x.value);
  return (bits & ((1 << onnx::bit_width(x.carried)) - 1)).to(bits_dtype(x.carried));
}

Operand from_packed(Builder& b, Value bytes, const Shape& shape, ElementType type) {
  const int bits = onnx::bit_width(type);
  if (bits == 4 && float_format(type) == nullptr)
    return {ops::unpack_nibbles(b, bytes, shape, carrier_dtype(type)), type};
  Value codes = ops::unpack_bits(b, bytes, bits, element_count(shape));
  return from_bits(b, b.reshape(b.cast(codes, DType::UInt8), shape), type);
}

Operand convert(Builder& b, Value x, ElementType type, bool saturate) {
  const DType dtype = carrier_dtype(type);
  if (onnx::dtype_of(type)) return b.cast(x, dtype);
  if (const ops::FloatFormat* format = float_format(type)) {
    return {ops::round_to_format(b, b.cast(x, dtype), *format, saturate), type};
  }
  const int levels = 1 << onnx::bit_width(type);
  const Formula low = Formula(b, x).to(dtype) & (levels - 1);
  return {is_signed(type) ? low.apply(Function::Xor, levels / 2) - levels / 2 : low, type};
}

}  // namespace tensorweld::from_onnx
