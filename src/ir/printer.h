#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace tensorweld {

/// "matmul", or for a Map its function, such as "gelu".
std::string_view name_of(const Node& node);
/// One line: `%3 = transpose(%2) [1, 0] : float16 [8, 4] load  # encoder.dense`.
std::string to_string(const Node& node);
/// A line for each node, output and update.
std::string to_string(const Graph& graph);

}  // namespace tensorweld
