#pragma once

#include <filesystem>
#include <optional>

#include "base/bytes.h"
#include "compiler/placement.h"

namespace tensorweld {

/// The ONNX model that a graph was read from.
struct OnnxSource {
  SharedBytes bytes;
  std::optional<std::filesystem::path> file;
};

/// How a graph is built, whichever front end it comes from.
struct BuildOptions {
  Placement placement;
  std::optional<int> capability;   ///< Builds the CUDA kernels that an older GPU would get.
  std::optional<OnnxSource> onnx;  ///< A delegate is given this in place of our export.
};

}  // namespace tensorweld
