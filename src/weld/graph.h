#pragma once

#include "ir/graph.h"
#include "weld/archive.h"

namespace tensorweld::weld {

/// Reading does not verify: see `check_graph`.
void describe(Archive& archive, Graph& graph);

/// Throws UserError unless a graph from a file is one that a front end could have made.
void check_graph(const Graph& graph);

}  // namespace tensorweld::weld
