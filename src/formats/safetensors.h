#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace tensorweld {

struct SafetensorsEntry {
  std::string name;
  std::string dtype;  ///< As the file spells it: "F16".
  std::vector<int64_t> shape;
  SharedBytes bytes;
};

bool is_safetensors(const SharedBytes& contents);
/// Throws UserError for a damaged file. An entry's bytes need not fit its dtype and shape.
std::vector<SafetensorsEntry> read_safetensors(const SharedBytes& contents);
SharedBytes to_safetensors(const std::vector<SafetensorsEntry>& entries);

}  // namespace tensorweld
