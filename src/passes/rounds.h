// When each node of a graph with control nodes can run.
//
// A call goes in rounds: one plain segment, then one wait for all the sizes and conditions that are ready, then the
// branches and loops that are ready.
#pragma once

#include <set>

#include "ir/graph.h"

namespace tensorweld {

struct Round {
  std::vector<Value> requirements;  ///< Checked before the segment.
  std::vector<Value> controls;      ///< ReadSize, If and While, which follow it.
};

/// The last round has no controls. What no result and no requirement needs is left out. `known` has the names of the
/// sizes that are known from outside.
std::vector<Round> find_rounds(const Graph& graph, const std::set<std::string>& known);

/// Adds the names of the sizes in `shape`.
void add_names(std::set<std::string>& names, std::span<const Size> shape);

}  // namespace tensorweld
