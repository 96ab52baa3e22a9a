#pragma once

#include "backend/cuda/choices.h"
#include "ir/graph.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// Turns a graph that `optimize` has been through into a program whose kernels have sources but no binaries yet.
Program lower(Graph graph, const Target& target);
Program lower(Graph graph, const Target& target, Choices& choices);

/// A step of the call plan leaves a value in a buffer.
struct Store {
  Value value;  ///< Null where the buffer does not hold its plain elements.
  Buffer buffer;
  size_t step;
};

/// `lower`, which leaves in `graph` what it made of it, and says where its values are.
Program lower_and_trace(Graph& graph, const Target& target, Choices& choices, std::vector<Store>& stores);

}  // namespace tensorweld::cuda
