#include "frontend/webnn/types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/format.h"
#include "ir/element.h"

namespace tensorweld::webnn {
namespace {

struct TypeInfo {
  std::string_view name;
  DType dtype;
};

/// In the order of the enumeration.
constexpr TypeInfo kTypes[] = {{"float32", DType::Float32}, {"float16", DType::Float16},  {"int32", DType::Int32},
                               {"uint32", DType::UInt32},   {"int64", DType::Int64},      {"uint64", DType::UInt64},
                               {"int8", DType::Int8},       {"uint8", DType::UInt8},      {"int4", DType::Int8},
                               {"uint4", DType::UInt8},     {"bfloat16", DType::BFloat16}};

std::string describe(const MLShape& shape) {
  std::vector<std::string> sizes;
  for (const MLDimension& dimension : shape) {
    sizes.push_back(dimension.isDynamic() ? dimension.name : std::to_string(dimension.size));
  }
  return formatted("[{}]", fmt::join(sizes, ", "));
}

template <class T, class From>
T saturate(From number, T lowest, T highest) {
  if constexpr (std::is_integral_v<From>) {
    if (std::cmp_less(number, lowest)) return lowest;
    return std::cmp_greater(number, highest) ? highest : static_cast<T>(number);
  } else {
    if (std::isnan(number)) return 0;
    if (number <= static_cast<double>(lowest)) return lowest;
    return number >= static_cast<double>(highest) ? highest : static_cast<T>(number);
  }
}

template <class T, class From>
T element_from(From number, Type type) {
  if constexpr (kIsFloat<T> || std::is_same_v<T, bool>) {
    return convert<T>(number);
  } else {
    using Limits = std::numeric_limits<T>;
    const int unused_bits = is_packed(type) ? 4 : 0;
    return saturate<T>(number, Limits::lowest() >> unused_bits, Limits::max() >> unused_bits);
  }
}

}  // namespace

std::string_view name_of(Type type) { return kTypes[static_cast<int>(type)].name; }

Type type_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const TypeInfo& info : kTypes) {
    if (info.name == name) return static_cast<Type>(names.size());
    names.push_back(info.name);
  }
  fail("expected one of the data types {}, got '{}'", fmt::join(names, ", "), name);
}

DType dtype_of(Type type) { return kTypes[static_cast<int>(type)].dtype; }

Type type_of(DType dtype) { return dtype == DType::Bool ? Type::UInt8 : type_named(tensorweld::name_of(dtype)); }

std::vector<Type> members(Types types) {
  std::vector<Type> found;
  for (size_t i = 0; i < std::size(kTypes); ++i) {
    if ((types & set_of(i)) != 0) found.push_back(static_cast<Type>(i));
  }
  return found;
}

void check_shape(const MLShape& shape) {
  if (shape.size() > kMaxRank) fail("expected at most {} dimensions, got {}", kMaxRank, describe(shape));
  // Doubles, as the products may not fit an integer.
  double fixed = 1;
  double most = 1;
  for (const MLDimension& dimension : shape) {
    if (dimension.size < 1 || dimension.size > kMaxDimension) {
      fail("expected dimensions from 1 to {}, got {} in {}", kMaxDimension, dimension.size, describe(shape));
    }
    most *= static_cast<double>(dimension.size);
    if (!dimension.isDynamic()) fixed *= static_cast<double>(dimension.size);
  }
  // Dynamic dimensions seldom reach their maxima together, so their product need only be safe to compute with.
  if (fixed > kMaxDimension || most > 0x1p58) {
    fail("expected at most {} elements, got the shape {}", kMaxDimension, describe(shape));
  }
}

MLShape shape_of(const Shape& shape) {
  MLShape dimensions;
  for (const Size& size : shape) dimensions.emplace_back(size.is_constant() ? "" : size.to_string(), size.max());
  return dimensions;
}

MLIntegers fixed_sizes(const MLShape& shape) {
  MLIntegers sizes;
  for (const MLDimension& dimension : shape) {
    if (dimension.isDynamic()) fail("expected a fixed shape, got {}", describe(shape));
    sizes.push_back(dimension.size);
  }
  return sizes;
}

size_t byte_length(Type type, std::span<const int64_t> shape) {
  const int64_t elements = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
  return is_packed(type) ? (elements + 1) / 2 : elements * byte_size(dtype_of(type));
}

std::vector<std::byte> bytes_of(const MLNumber& number, Type type) {
  std::vector<std::byte> bytes(byte_size(dtype_of(type)));
  with_element(dtype_of(type), [&]<class T>(T) {
    const T element = std::visit([&](auto value) { return element_from<T>(value, type); }, number);
    std::memcpy(bytes.data(), &element, sizeof element);
  });
  return bytes;
}

std::string describe(const MLOperandDescriptor& descriptor) {
  return formatted("{} {}", name_of(descriptor.dataType), describe(descriptor.shape));
}

}  // namespace tensorweld::webnn
