#pragma once

#include "backend/cuda/choices.h"
#include "ir/graph.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// Turns a graph that `optimize` has been through into a program whose kernels have sources but no binaries yet.
Program lower(Graph graph, const Target& target);
Program lower(Graph graph, const Target& target, Choices& choices);

}  // namespace tensorweld::cuda
