// Cuts a graph at its control flow, and where it reads sizes from data, into plain graphs that any back end can build.
#pragma once

#include "ir/graph.h"
#include "runtime/sequence.h"

namespace tensorweld {

struct Segments {
  Sequence sequence;
  std::vector<Graph> graphs;  ///< One for each of the sequence's segments, not yet optimised.
};

/// Whether the graph must be cut before it is built.
bool has_control(const Graph& graph);

Segments cut_into_segments(const Graph& graph);

}  // namespace tensorweld
