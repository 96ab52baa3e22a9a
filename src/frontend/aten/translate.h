#pragma once

#include <string_view>

#include "frontend/aten/program.h"
#include "ir/graph.h"

namespace tensorweld::aten {

/// An operation that could not be translated.
struct Refusal {
  size_t operation;  ///< Its index in Program::operations.
  std::string reason;
};

struct Translation {
  Translation() = default;
  Translation(Translation&&) = default;

  /// Its ports are in memory order. The program's inputs come first, then each stored tensor that the program writes.
  Graph graph;
  /// The index in Program::sources of each of the graph's inputs and weights.
  std::vector<int> input_sources, weight_sources;

  // The graph is of no use unless these are empty and false.
  std::vector<Refusal> refusals;
  bool needs_functionalization = false;  ///< A write in place is seen through a view.
};

Translation translate(const Program& program);

/// Whether the operator has a translation, given as Operation::name.
bool is_supported(std::string_view name);

}  // namespace tensorweld::aten
