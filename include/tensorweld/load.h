#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tensorweld/engine.h"

namespace tensorweld {

struct LoadOptions {
  std::string backend = "auto";
  /// By default the first GPU, and in the full library the CPU where there is none.
  std::optional<Device> device;
  /// A CUcontext of the device, which must outlive the engine. By default the one that the CUDA runtime uses.
  void* context = nullptr;
  /// Builds from the graph even where the file's kernels fit. It takes the full library.
  bool rebuild = false;
};

/// Opens a .weld file. Where its kernels do not fit the GPU, the full library builds new ones from its graph, and the
/// slim runtime throws an Error that says what is needed.
TENSORWELD_API Engine load(const std::filesystem::path& path, const LoadOptions& options = {});

}  // namespace tensorweld
