#include "frontend/onnx/literals.h"

#include <algorithm>
#include <cstring>

#include "ops/movement.h"

namespace tensorweld::from_onnx {

Value as_formula(Builder& b, const onnx::Tensor& tensor) {
  const std::optional<DType> dtype = onnx::dtype_of(tensor.type);
  const int64_t count = tensor.elements();
  if (!dtype || count < 2) return nullptr;
  const Shape shape(tensor.dims.begin(), tensor.dims.end());
  const size_t width = byte_size(*dtype);
  const auto element = [&](int64_t index) { return tensor.data.data() + index * width; };
  const auto constant = [&](int64_t index) { return b.constant(*dtype, {}, {element(index), element(index + 1)}); };
  const auto all = [&](const auto& holds) {
    int64_t index = 0;
    while (index < count && holds(index)) ++index;
    return index == count;
  };
  const auto same = [&](int64_t i, int64_t j) { return std::memcmp(element(i), element(j), width) == 0; };

  // Floats that are all alike are usually weights that have not been trained yet.
  if (!is_float(*dtype) && all([&](int64_t i) { return same(i, 0); })) return b.broadcast(constant(0), shape);
  if (*dtype == DType::Int64 && all([&](int64_t i) { return std::memcmp(element(i), &i, width) == 0; })) {
    return b.reshape(b.iota(count), shape);
  }
  const int64_t side = tensor.dims.back();
  const bool is_square = shape.size() >= 2 && shape.end()[-2] == side && count == side * side;
  if (is_square && !same(0, 1) && all([&](int64_t i) { return same(i, i % side <= i / side ? 0 : 1); })) {
    Value is_lower = b.map(Function::LessEqual, {ops::positions(b, shape, -1), ops::positions(b, shape, -2)});
    if (*dtype == DType::Bool && *element(0) != std::byte{0}) return is_lower;
    return b.where(is_lower, constant(0), constant(1));
  }
  return nullptr;
}

}  // namespace tensorweld::from_onnx
