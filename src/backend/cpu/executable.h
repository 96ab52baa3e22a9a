#pragma once

#include <memory>
#include <span>

#include "ir/graph.h"
#include "runtime/executable.h"

namespace tensorweld::cpu {

/// The graph has no composites, and the weights are in host memory.
std::unique_ptr<Executable> build(Graph graph, std::span<const WeightData> weights);

}  // namespace tensorweld::cpu
