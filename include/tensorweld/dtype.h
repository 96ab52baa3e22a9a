#pragma once

#include <cstdint>

namespace tensorweld {

enum class DType : uint8_t {
  Bool,
  Int8,
  UInt8,
  Int16,
  UInt16,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Float8,  ///< E4M3: at most 448, with no infinity. Conversions to it saturate. It occurs only inside a model.
};

}  // namespace tensorweld
