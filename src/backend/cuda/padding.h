// Finds the work on a batch's padding that no result depends on, as in pooled embeddings and classifiers.
//
// The live rows of a sequence are those up to its last visible token, rounded up to whole groups, and always its first
// group. Kernels that skip the other rows leave them undefined.
#pragma once

#include <unordered_set>

#include "ir/graph.h"

namespace tensorweld::cuda {

/// The rows of a warp in a matrix product.
constexpr int kRowGroup = 16;
/// With fewer tokens, finding the live rows takes longer than skipping the others saves.
constexpr int64_t kLeastPaddedTokens = 2048;

struct Padding {
  /// An input [sequence, token] that is zero for hidden tokens.
  Value mask;
  /// Values of which only the live rows are needed.
  std::unordered_set<Value> partial;
  /// Attention from which `mask` hides keys. It must not read their values.
  std::unordered_set<Value> masked;

  /// Whether a matmul has a row for each token, and only the live ones are needed.
  bool can_skip_rows_of(Value matmul) const;
};

/// Nothing unless some matmul can skip rows.
std::optional<Padding> find_padding(const Graph& graph);

/// Makes a product with the mask choose its zeros, so that it does not need the hidden rows to be finite.
Graph choose_masked_zeros(const Graph& graph);

}  // namespace tensorweld::cuda
