#pragma once

#include "ir/graph.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// Turns a graph that `optimize` has been through into a program whose kernels have sources but no binaries yet.
Program lower(Graph graph, const Target& target);

}  // namespace tensorweld::cuda
