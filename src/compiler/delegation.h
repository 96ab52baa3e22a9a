// Has a delegate run a graph.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "compiler/options.h"
#include "ir/graph.h"
#include "runtime/executable.h"

namespace tensorweld {

/// Shares the weights that are in host memory, and copies the others there from the GPU `device`.
std::vector<SharedBytes> weights_on_host(const Graph& graph, std::span<const WeightData> weights, Device device);

/// `graph` is as a front end gave it. What the delegate builds is kept in the user's cache.
std::unique_ptr<Executable> build_delegated(const Graph& graph, std::span<const WeightData> weights,
                                            const BuildOptions& options);

}  // namespace tensorweld
