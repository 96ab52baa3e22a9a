#pragma once

#include <functional>
#include <memory>

#include "backend/cuda/choices.h"
#include "runtime/executable.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// How to make programs of one graph, and to put them on a GPU.
struct Workshop {
  int device;
  std::function<Program(Choices&)> lower;
  std::function<void(Program&)> compile;
  std::function<std::unique_ptr<Executable>(Program)> load;
};

/// The tilings under which a call of the typical sizes is quickest: measured, or remembered from the user's cache.
Picks tune(const Workshop& workshop);

}  // namespace tensorweld::cuda
