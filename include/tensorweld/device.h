#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorweld/export.h"

namespace tensorweld {

/// Where memory lies or work is done.
struct TENSORWELD_API Device {
  enum class Kind : uint8_t { Cpu, Cuda };
  Kind kind = Kind::Cpu;
  int index = 0;

  /// Reads "cpu", "cuda" or "cuda:1".
  static Device parse(std::string_view text);
  std::string to_string() const;
  bool is_cuda() const { return kind == Kind::Cuda; }
  bool operator==(const Device&) const = default;
};

}  // namespace tensorweld
