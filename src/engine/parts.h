#pragma once

#include <memory>
#include <string>

#include "engine/interface.h"
#include "runtime/executable.h"
#include "tensorweld/engine.h"

namespace tensorweld {

/// Where a model is to run.
struct Placement {
  std::string backend;
  Device device;
  std::string reason;
};

struct Engine::Parts {
  Interface ports;
  Placement placement;
  std::unique_ptr<Executable> executable;
  double build_seconds;
};

}  // namespace tensorweld
