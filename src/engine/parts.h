#pragma once

#include <memory>
#include <string>

#include "engine/interface.h"
#include "runtime/executable.h"
#include "tensorweld/engine.h"

namespace tensorweld {

/// Where a model is to run.
struct Placement {
  /// How building may settle on another back end than `backend`, which is then our own for the device.
  enum class Policy : uint8_t { Named, Auto, Fastest };

  std::string backend;
  Device device;
  std::string reason;
  Policy policy = Policy::Named;
  bool may_leave_gpu = false;  ///< Nothing ties the model to the GPU, so the CPU is the last resort.
};

struct Engine::Parts {
  Interface ports;
  Placement placement;
  std::unique_ptr<Executable> executable;
  double build_seconds;
  std::string precision;  ///< See Report for these two.
  std::optional<double> precision_error;
};

}  // namespace tensorweld
