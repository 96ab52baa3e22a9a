// WebNN's data types and shapes, and how they map onto the IR's.
#pragma once

#include <span>
#include <string_view>

#include "base/format.h"
#include "ir/dtype.h"
#include "ir/size.h"
#include "tensorweld/webnn_types.h"

namespace tensorweld::webnn {

using Type = MLOperandDataType;

constexpr int kMaxRank = 8;
/// The specification's bound on a dimension, and on a tensor's elements.
constexpr int64_t kMaxDimension = 0x7fffffff;

/// Throws an `E` with a formatted message.
template <class E = TypeError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(formatted(format, std::forward<Args>(args)...));
}

std::string_view name_of(Type type);
Type type_named(std::string_view name);
/// Inside a graph a 4-bit element has a byte of its own.
DType dtype_of(Type type);
/// A bool is a uint8.
Type type_of(DType dtype);
constexpr bool is_packed(Type type) { return type == Type::Int4 || type == Type::UInt4; }

/// A set of data types.
using Types = uint16_t;
constexpr Types set_of(auto... types) { return static_cast<Types>(((1 << static_cast<int>(types)) | ...)); }
std::vector<Type> members(Types types);

constexpr Types kFloats = set_of(Type::Float32, Type::Float16, Type::BFloat16);
constexpr Types kSigned = kFloats | set_of(Type::Int64, Type::Int32, Type::Int8);
constexpr Types kSummable = kFloats | set_of(Type::Int32, Type::UInt32, Type::Int64, Type::UInt64);
constexpr Types kAny = kSummable | set_of(Type::Int8, Type::UInt8);
constexpr Types kPacked = set_of(Type::Int4, Type::UInt4);
constexpr Types kIndices = set_of(Type::Int32, Type::UInt32, Type::Int64);

/// Throws TypeError unless the rank, each dimension and the number of elements are within bounds.
void check_shape(const MLShape& shape);
MLShape shape_of(const Shape& shape);
/// Throws TypeError for a dynamic dimension.
MLIntegers fixed_sizes(const MLShape& shape);
size_t byte_length(Type type, std::span<const int64_t> shape);
inline double to_double(const MLNumber& number) {
  return std::visit([](auto x) { return static_cast<double>(x); }, number);
}
/// One element's bytes. An integer type truncates and saturates, and takes NaN as 0.
std::vector<std::byte> bytes_of(const MLNumber& number, Type type);

/// "float32 [batch, 3]"
std::string describe(const MLOperandDescriptor& descriptor);

}  // namespace tensorweld::webnn
