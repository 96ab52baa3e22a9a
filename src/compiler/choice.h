// Settles which back end runs a graph.
#pragma once

#include <functional>
#include <memory>

#include "compiler/placement.h"
#include "ir/graph.h"
#include "runtime/executable.h"

namespace tensorweld {

/// Builds the graph for exactly the back end and the device that it is given, or throws Error.
using BackendBuilder = std::function<std::unique_ptr<Executable>(const Placement&)>;

struct Built {
  Placement placement;
  std::unique_ptr<Executable> executable;
};

/// Builds for the back end that the placement's policy arrives at, and says why it was that one.
Built build_chosen(const Graph& graph, const Placement& placement, const BackendBuilder& build);

}  // namespace tensorweld
