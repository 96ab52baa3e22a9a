// What several passes look for in a simplified graph.
#pragma once

#include "passes/rewrite.h"

namespace tensorweld {

/// The operand of a Broadcast, or else x.
inline Value unbroadcast(Value x) { return x->is<op::Broadcast>() ? x->inputs[0] : x; }
bool is_power_of_two(double value);
/// Of a product or quotient by a constant: the other operand and the factor.
std::optional<std::pair<Value, double>> split_factor(Value x);

/// A Map of a tensor and of a vector that is known at load and repeats along the tensor in row-major order.
struct ColumnMap {
  Function function;
  Value tensor;
  Value repeated;  ///< The vector, as the Map has it.
  Size columns;

  /// The vector in the new graph, of shape [columns].
  Value vector(Rewriter& rewriter) const;
};

/// Matches an Add, Sub, Mul or Div of `tensor` by a vector of `columns` elements.
std::optional<ColumnMap> match_column_map(Value map, Value tensor, const Size& columns);

}  // namespace tensorweld
