#pragma once

#include "ir/graph.h"

namespace tensorweld {

/// Throws InternalError, showing the node, unless every node's operands, dtype and shape are as op.h describes.
void verify(const Graph& graph);

}  // namespace tensorweld
