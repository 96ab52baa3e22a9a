#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/bytes.h"

namespace tensorweld::onnx {

/// The files beside a model that hold its tensors. A model comes from a stranger, and must not read any other file.
class ExternalData {
 public:
  explicit ExternalData(std::optional<std::filesystem::path> model) : model_(std::move(model)) {}

  /// The `size` bytes that a tensor's `external_data` entries point to.
  SharedBytes find(const std::map<std::string, std::string>& entries, size_t size);

 private:
  std::filesystem::path resolve(const std::string& location) const;

  std::optional<std::filesystem::path> model_;
  std::map<std::string, SharedBytes> files_;
};

}  // namespace tensorweld::onnx
