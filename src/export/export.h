// Writes a graph as an ONNX model, of standard operators alone.
#pragma once

#include <span>
#include <vector>

#include "formats/onnx.h"
#include "ir/graph.h"

namespace tensorweld {

struct ExportOptions {
  /// For each port, its axes as the graph has them (TensorInfo::order). With none, the model's ports are the graph's.
  std::vector<std::vector<int>> input_orders, output_orders;
  /// Computes 16-bit floats in float32, as engines lack most of their kernels on a CPU.
  bool widen_floats = false;
  /// Spells out what ONNX leaves open or defines otherwise: NaN in maxima, sorting and casts, negative indices, and the
  /// tail of the sigmoid.
  bool pin_edge_cases = false;
};

/// The graph is best given before passes, whose forms other engines do not fuse. The model shares `weights`. Its
/// outputs are the graph's, then the new contents of each updated input. Throws UserError for a custom kernel.
onnx::Model export_onnx(const Graph& graph, std::span<const SharedBytes> weights, const ExportOptions& options = {});

}  // namespace tensorweld
