// Passes that lower an optimised graph's precision. Inputs, weights and outputs keep their dtypes, and all that depends
// on weights is computed at load.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/graph.h"

namespace tensorweld {

/// The nodes of the named layers and of the layers within them, with any product that was merged from theirs.
std::unordered_set<Value> nodes_of_layers(const Graph& graph, std::span<const std::string> layers);
/// Whether the node belongs to one of the named layers, or to a layer within one.
bool is_in_layers(Value node, std::span<const std::string> layers);

/// Whether some matmul or convolution is in float32, and none is in 16 bits. Those of subgraphs count.
bool is_float32_model(const Graph& graph);
/// The largest magnitude that a value should be seen to reach, if it is to be held in the 16-bit `dtype`.
double safe_magnitude(DType dtype);
/// Puts float32 products and what follows from them into the 16-bit `dtype`. Sums, powers, what a huge constant flows
/// into, and the values that are `too_large` stay in float32. So do the `kept` layers, and all from them up to and
/// including the next product. Unlike the passes below, this one enters subgraphs.
Graph narrow_floats(const Graph& graph, DType dtype, const std::unordered_set<Value>& too_large,
                    std::span<const std::string> kept);

/// Lets all float32 products use TF32, and forbids it for the `kept` ones.
Graph narrow_to_tf32(const Graph& graph, const std::unordered_set<Value>& kept);

/// Rounds the weights of matmuls to 8 or 4 bits. With 4, those of the last layer of several keep 8.
Graph quantize_weights(const Graph& graph, int bits, const std::unordered_set<Value>& kept);

/// For the inputs of products: the largest magnitude that each channel was seen to reach.
using ChannelPeaks = std::unordered_map<Value, std::vector<float>>;

/// The values of which `quantize_products` can use the peaks.
std::vector<Value> calibrated_values(const Graph& graph);
/// Puts both operands of large products by weights into Float8 or Int8. An input is scaled by a bound that no data can
/// exceed (Float8 only), or else by its peaks, or else row by row at run time.
Graph quantize_products(const Graph& graph, DType dtype, const ChannelPeaks& peaks,
                        const std::unordered_set<Value>& kept);

}  // namespace tensorweld
