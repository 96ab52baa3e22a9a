// Graph-to-graph passes that every back end can use.
#pragma once

#include <functional>
#include <string_view>

#include "ir/graph.h"

namespace tensorweld {

/// Applies passes to a graph, logging each and verifying what it gives.
class PassRunner {
 public:
  explicit PassRunner(Graph& graph) : graph_(&graph) {}
  void operator()(std::string_view name, const std::function<Graph(const Graph&)>& pass);

 private:
  Graph* graph_;
};

/// Finds composites that arrive spelled out.
Graph recognize_composites(const Graph& graph);
/// Finds SiLU and GELU that arrive spelled out.
Graph recognize_activations(const Graph& graph);
/// Finds attention around a Softmax. A query that sees no key then gives zeros, where the spelled-out form gives NaN.
Graph recognize_attention(const Graph& graph);
/// Lets attention read the heads of keys and values that several queries share, in place of copies of them.
Graph group_heads(const Graph& graph);
/// Spells out each composite that `keep` declines. See `expand_composite`.
Graph expand_composites(const Graph& graph, const std::function<bool(const Node&)>& keep, bool rounds_weights = false);
/// Evaluates what depends on constants alone, where the result is small.
Graph fold_constants(const Graph& graph);
/// Algebraic identities, and the merging of neighbouring views.
Graph simplify(const Graph& graph);
/// Moves transposes past their users until they cancel, so that images stay channels-last.
Graph propagate_layouts(const Graph& graph);
/// Folds a scale for each output channel, such as batch normalisation's, into the weights of the product before it.
Graph fold_scales(const Graph& graph);
/// Computes only the slice of a tensor that is used, such as the class token's row.
Graph hoist_slices(const Graph& graph);
/// Turns matmuls of one input by several weights into one matmul and slices. The columns of a gated pair alternate.
Graph merge_parallel_matmuls(const Graph& graph);
/// The same for the matmuls that `suits` takes, whose weights may be inputs, and for at most `most` at a time.
Graph merge_matmuls(const Graph& graph, const std::function<bool(Value)>& suits, size_t most);
/// Gives float32 matmuls, or convolutions, leave to use TF32.
Graph allow_tf32(const Graph& graph, bool in_matmuls, bool in_convolutions);
Graph remove_dead_nodes(const Graph& graph);

/// The passes above that suit every back end, in order. Composites stay.
void optimize(Graph& graph);

}  // namespace tensorweld
