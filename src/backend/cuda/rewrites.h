// Passes that bring a graph into the forms which the kernels take.
#pragma once

#include "ir/graph.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// Replaces whatever is empty, or is made from something empty, by a constant.
Graph remove_empty_tensors(const Graph& graph);

/// Turns convolutions and pooling into matmuls and reductions over an Unfold, which is only index arithmetic.
Graph unfold_windows(const Graph& graph);

/// Makes one matmul of two whose results are added, as in a residual block that changes size:
///   a V + b W = [a b] [V; W].
Graph merge_added_matmuls(const Graph& graph, const Target& target);

/// Makes one matmul of a few whose weights are inputs, where the copy engine can bring each from its own place.
Graph merge_matmuls_by_inputs(const Graph& graph, const Target& target);

/// Makes a scatter that combines values work on whole words, which is what atomic instructions take.
Graph widen_combining_scatters(const Graph& graph);

/// Pads the heads of 16-bit attention to whole vectors, which its kernels need.
Graph pad_heads(const Graph& graph);

/// Makes two attentions, for half of the values each, of one whose heads are too wide for the tensor cores' kernel.
Graph split_wide_heads(const Graph& graph, const Target& target);

/// Where many sequences are decoded at once, makes the heads that share their keys the queries of one head. The tensor
/// cores then take them together, and read those keys once.
Graph stack_shared_heads(const Graph& graph, const Target& target);

/// Moves a normalisation behind the matmuls that read it, so that it needs no kernel:
///   normalize(x) W = factor * (x W' - mean * column_sums(W')) + bias W,  where W' = diag(scale) W.
Graph fold_normalizations(const Graph& original, const Target& target);

/// Makes one bias of two in a sum of two terms, such as a layer's result and a normalised residual.
Graph merge_biases(const Graph& graph);

/// Makes a tree of a concatenation of more parts than one kernel should choose among.
Graph split_wide_concats(const Graph& graph);

/// Cuts a depth or columns that vary into a batch of runs of a fixed size, which the tensor cores' kernels need.
Graph cut_varying_matmuls(const Graph& graph, const Target& target);

/// Cuts the depth of a plain matmul into a batch, and adds up afterwards, where it has too few tiles to occupy the GPU.
Graph split_plain_matmuls(const Graph& graph, const Target& target);

/// Splits a reduction in two where it has too few results to occupy the GPU.
Graph split_long_reductions(const Graph& graph, const Target& target);

}  // namespace tensorweld::cuda
