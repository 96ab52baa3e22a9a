#pragma once

#include <optional>

#include "compiler/placement.h"

namespace tensorweld {

/// How a graph is built, whichever front end it comes from.
struct BuildOptions {
  Placement placement;
  std::optional<int> capability;  ///< Builds the CUDA kernels that an older GPU would get.
};

}  // namespace tensorweld
