#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/onnx.h"

namespace tensorweld::onnx {

/// The files beside a model that hold its tensors. A model comes from a stranger, and must not read any other file.
class ExternalData {
 public:
  ExternalData(std::optional<std::filesystem::path> model, OpenFile open) : model_(std::move(model)), open_(open) {}

  /// The `size` bytes that a tensor's `external_data` entries point to.
  SharedBytes find(const std::map<std::string, std::string>& entries, size_t size);
  bool is_used() const { return !files_.empty(); }

 private:
  std::filesystem::path resolve(const std::string& location) const;

  std::optional<std::filesystem::path> model_;
  OpenFile open_;
  std::map<std::string, SharedBytes> files_;
};

}  // namespace tensorweld::onnx
