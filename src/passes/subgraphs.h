// Lets passes reach into branches and loops.
#pragma once

#include "passes/rewrite.h"

namespace tensorweld {

using NodeTest = std::function<bool(Value)>;

/// Whether a node of the graph, or of a subgraph at any depth, passes the test.
bool has_node(const Graph& graph, const NodeTest& test);

/// Takes a subgraph, and for each of its inputs the old node's operand. A loop's condition stands for its index.
using SubgraphPass = std::function<Graph(const Graph& graph, std::span<const Value> operands)>;

/// The If or While `old` with `pass` applied to its own subgraphs, or null for any other node.
///
/// Weights are only inputs to a subgraph, but the pass sees them as weights. What it derives from them is computed
/// outside, so that a loop does not repeat it.
Value rewrite_subgraphs(Rewriter& r, Value old, const SubgraphPass& pass);

/// Applies `pass` to each subgraph and then to the graph around it. The subgraphs of a node that `is_closed` stay.
Graph in_every_graph(const Graph& graph, const std::function<Graph(const Graph&)>& pass,
                     const NodeTest& is_closed = {});

}  // namespace tensorweld
