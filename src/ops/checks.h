// Validation shared by the builder's methods. Each check throws UserError, naming `operation`.
#pragma once

#include <span>
#include <string_view>

#include "ir/graph.h"

namespace tensorweld {

/// The axis counted from the start.
int checked_axis(std::string_view operation, int axis, int rank);
void require_rank_at_least(std::string_view operation, Value x, int rank);
void require_float(std::string_view operation, Value x);
void require_same_dtype(std::string_view operation, std::span<const Value> operands);
inline void require_same_dtype(std::string_view operation, Value a, Value b) {
  const Value operands[] = {a, b};
  require_same_dtype(operation, operands);
}
/// The shape to which NumPy's rules stretch both.
Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b);

}  // namespace tensorweld
