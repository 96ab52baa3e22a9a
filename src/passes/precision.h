// Passes that lower an optimised graph's precision. Inputs, weights and outputs keep their dtypes, and all that depends
// on weights is computed at load.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/graph.h"

namespace tensorweld {

/// Whether some matmul or convolution is in float32, and none is in 16 bits.
bool is_float32_model(const Graph& graph);
/// The largest magnitude that a value should be seen to reach, if it is to be held in the 16-bit `dtype`.
double safe_magnitude(DType dtype);
/// Puts float32 products and what follows from them into the 16-bit `dtype`. Sums, powers, what a huge constant flows
/// into, and the values that are `too_large` stay in float32.
Graph narrow_floats(const Graph& graph, DType dtype, const std::unordered_set<Value>& too_large);

/// Rounds the weights of matmuls to 8 or 4 bits. With 4, those of the last layer of several keep 8.
Graph quantize_weights(const Graph& graph, int bits);

/// For the inputs of products: the largest magnitude that each channel was seen to reach.
using ChannelPeaks = std::unordered_map<Value, std::vector<float>>;

/// The values of which `quantize_products` can use the peaks.
std::vector<Value> calibrated_values(const Graph& graph);
/// Puts both operands of large products by weights into Float8 or Int8. An input is scaled by a bound that no data can
/// exceed (Float8 only), or else by its peaks, or else row by row at run time.
Graph quantize_products(const Graph& graph, DType dtype, const ChannelPeaks& peaks);

}  // namespace tensorweld
