// Decides which values get memory. Every other one is computed inside the kernels that need it.
#pragma once

#include <unordered_set>

#include "backend/cuda/families.h"
#include "backend/cuda/indexing.h"

namespace tensorweld::cuda {

/// Which of a program's two plans is meant.
enum class Phase : uint8_t { Preparation, Call };

/// The work of one kernel.
struct Group {
  Family family;
  /// What it stores.
  Value root;
  /// The matmul, attention or scatter, if any.
  Value anchor = nullptr;
  /// After a matmul, or attention that stores Float8: the nodes that lead from it to the root, in order.
  std::vector<Value> epilogue;
  /// The reductions of a Reduce group, in order. All are over the same axes of the same shape.
  std::vector<Value> reductions;
  /// A further value that it stores: the element-wise input of its first reduction, or the Moments of a matmul's
  /// result, which are stored in parts.
  Value side_result = nullptr;
  /// Moments of which each row of the epilogue reads its own. A matvec measures them, of its input, itself.
  Value row_moments = nullptr;
  /// Whether attention also does the scatters that put a new line into its keys and values.
  bool appends = false;

  /// The stored values that it reads.
  std::vector<Value> operands;
  /// All that it computes, in order.
  std::vector<Value> nodes;
};

struct Fusion {
  /// In an order in which they can run.
  std::vector<Group> groups;
  /// The values that get memory, in which they are dense and row-major.
  std::unordered_set<Value> stored;
  /// Scatters that write straight into the input that they update.
  std::unordered_set<Value> in_place;
  /// Moments that no matmul can provide. Unless this is empty, they must be expanded and the graph fused again.
  std::unordered_set<Value> stray_moments;
};

/// Whether `value` is in memory before the plan of `phase` starts.
bool is_given(Value value, Phase phase);

/// Groups all that `results` need.
Fusion fuse(const Graph& graph, const std::vector<Value>& results, Phase phase, const Target& target);

}  // namespace tensorweld::cuda
