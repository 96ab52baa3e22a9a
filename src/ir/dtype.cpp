#include "ir/dtype.h"

#include <array>

namespace tensorweld {
namespace {

struct Description {
  std::string_view name;
  int bytes;
};

// In the order of DType.
constexpr std::array<Description, 14> kDescriptions = {{
    {"bool", 1},
    {"int8", 1},
    {"uint8", 1},
    {"int16", 2},
    {"uint16", 2},
    {"int32", 4},
    {"uint32", 4},
    {"int64", 8},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"float8", 1},
}};

}  // namespace

int byte_size(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].bytes; }

std::string_view name_of(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    if (kDescriptions[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace tensorweld
