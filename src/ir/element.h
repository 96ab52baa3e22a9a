// From a dtype known at run time to the C++ type of its elements.
#pragma once

#include <limits>

#include "ir/op.h"
#include "ir/scalar_types.h"
#include "tensorweld/dtype.h"

namespace tensorweld {

/// Calls `visitor` with a zero of the C++ type that stores `dtype`.
template <class Visitor>
auto with_element(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Bool: return visitor(bool{});
    case DType::Int8: return visitor(int8_t{});
    case DType::UInt8: return visitor(uint8_t{});
    case DType::Int16: return visitor(int16_t{});
    case DType::UInt16: return visitor(uint16_t{});
    case DType::Int32: return visitor(int32_t{});
    case DType::UInt32: return visitor(uint32_t{});
    case DType::Int64: return visitor(int64_t{});
    case DType::UInt64: return visitor(uint64_t{});
    case DType::Float16: return visitor(Half{});
    case DType::BFloat16: return visitor(BFloat16{});
    case DType::Float8: return visitor(Float8{});
    case DType::Float32: return visitor(float{});
    case DType::Float64: break;
  }
  return visitor(double{});
}

/// The value that leaves `reduction` unchanged.
template <class T>
T identity_of(Reduction reduction) {
  if (reduction == Reduction::Sum) return convert<T>(0);
  if (reduction == Reduction::Product) return convert<T>(1);
  const bool largest = reduction == Reduction::Min;
  if constexpr (kIsFloat<T>) {
    return convert<T>((largest ? 1 : -1) * std::numeric_limits<double>::infinity());
  } else {
    return largest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::lowest();
  }
}

}  // namespace tensorweld
