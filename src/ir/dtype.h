#pragma once

#include <fmt/format.h>

#include <optional>
#include <string_view>

#include "tensorweld/dtype.h"

namespace tensorweld {

int byte_size(DType dtype);
/// As PyTorch and NumPy spell it: "float16".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

constexpr bool is_narrow_float(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_float(DType dtype) {
  return is_narrow_float(dtype) || dtype == DType::Float8 || dtype == DType::Float32 || dtype == DType::Float64;
}
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::UInt8 || dtype == DType::UInt16 || dtype == DType::UInt32 || dtype == DType::UInt64;
}
/// The type that arithmetic on `dtype` is done in.
constexpr DType compute_type(DType dtype) {
  return is_narrow_float(dtype) || dtype == DType::Float8 ? DType::Float32 : dtype;
}
/// The type in which a widened matmul or convolution of `dtype` gives its sums.
constexpr DType sum_type(DType dtype) { return dtype == DType::Int8 ? DType::Int32 : compute_type(dtype); }

}  // namespace tensorweld

template <>
struct fmt::formatter<tensorweld::DType> : fmt::formatter<std::string_view> {
  auto format(tensorweld::DType dtype, format_context& context) const {
    return formatter<std::string_view>::format(name_of(dtype), context);
  }
};
