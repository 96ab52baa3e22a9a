#include <algorithm>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "formats/onnx.h"

namespace tensorweld::onnx {
namespace {

struct TypeInfo {
  std::string_view name;
  int bits;
  std::optional<DType> dtype;
};

// In the order of ElementType.
constexpr TypeInfo kTypes[] = {
    {"undefined", 0},
    {"float32", 32, DType::Float32},
    {"uint8", 8, DType::UInt8},
    {"int8", 8, DType::Int8},
    {"uint16", 16, DType::UInt16},
    {"int16", 16, DType::Int16},
    {"int32", 32, DType::Int32},
    {"int64", 64, DType::Int64},
    {"string", 0},
    {"bool", 8, DType::Bool},
    {"float16", 16, DType::Float16},
    {"float64", 64, DType::Float64},
    {"uint32", 32, DType::UInt32},
    {"uint64", 64, DType::UInt64},
    {"complex64", 64},
    {"complex128", 128},
    {"bfloat16", 16, DType::BFloat16},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"uint4", 4},
    {"int4", 4},
    {"float4_e2m1fn", 4},
    {"float8_e8m0fnu", 8},
    {"uint2", 2},
    {"int2", 2},
    {"float6_e2m3fn", 6},
    {"float6_e3m2fn", 6},
};

}  // namespace

ElementType element_type(int64_t number) {
  if (number < 0 || number >= std::ssize(kTypes)) throw UserError("{} is not a data type that is known here", number);
  return static_cast<ElementType>(number);
}

ElementType element_type(DType dtype) {
  if (dtype == DType::Float8) return ElementType::Float8E4M3FN;
  return static_cast<ElementType>(std::ranges::find(kTypes, dtype, &TypeInfo::dtype) - kTypes);
}

std::optional<DType> dtype_of(ElementType type) { return kTypes[static_cast<int>(type)].dtype; }
std::string_view name_of(ElementType type) { return kTypes[static_cast<int>(type)].name; }
int bit_width(ElementType type) { return kTypes[static_cast<int>(type)].bits; }

int64_t Tensor::elements() const { return std::reduce(dims.begin(), dims.end(), int64_t{1}, std::multiplies()); }

}  // namespace tensorweld::onnx
