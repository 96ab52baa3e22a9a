#pragma once

#include <span>

#include "compiler/options.h"
#include "engine/parts.h"
#include "ir/graph.h"
#include "runtime/executable.h"
#include "tensorweld/engine.h"

namespace tensorweld {

/// Optimises a front end's graph and builds it. The weights are in host memory or on the placement's device.
Engine compile(Graph graph, const Boundary& boundary, std::span<const WeightData> weights, const BuildOptions& options);

}  // namespace tensorweld
