// Holds the passes and the CUDA back end to a float64 evaluation of the graph as it was written.
#pragma once

#include <map>

#include "ir/graph.h"
#include "runtime/executable.h"

namespace tensorweld {

/// How an input or a weight is filled.
struct Contents {
  double mean = 0, spread = 1;
  /// If given, the values are indices into an axis of this size, which differ as far as their number allows.
  std::optional<Size> indexed;
  /// Whether one element of a float tensor is NaN.
  bool has_nan = false;
};

struct Case {
  Graph graph;
  /// By the port's name.
  std::map<std::string, Contents> contents;
  /// The sizes of each call.
  std::vector<Bindings> calls = {{}};
};

/// Whether a node's own arithmetic rounds, so that back ends may differ in its last bits.
bool rounds(const Node& node);

Graph optimized(const Graph& graph);

/// Each adds a failure to the running test for each result that is wrong.
void expect_right_on_cpu(const Case& tested);
/// `build` gives an executable that takes host memory.
void expect_right_on_host(const Case& tested,
                          const std::function<std::unique_ptr<Executable>(std::span<const WeightData>)>& build);
/// With `capability`, the kernels are those of an older GPU. Otherwise few `multiprocessors` give small problems the
/// tilings of large ones.
void expect_right_on_cuda(const Case& tested, std::optional<int> capability = {},
                          std::optional<int> multiprocessors = {});

}  // namespace tensorweld
