#include "ops/checks.h"

#include "base/error.h"

namespace tensorweld {

int checked_axis(std::string_view operation, int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw UserError("{}: axis {} is out of range for a tensor of rank {}", operation, axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

void require_rank_at_least(std::string_view operation, Value x, int rank) {
  if (x->rank() < rank) {
    throw UserError("{}: expected at least {} axes, got shape {}", operation, rank, to_string(x->shape));
  }
}

void require_float(std::string_view operation, Value x) {
  if (!is_float(x->dtype)) throw UserError("{}: expected a floating-point dtype, got {}", operation, x->dtype);
}

void require_same_dtype(std::string_view operation, std::span<const Value> operands) {
  for (Value operand : operands) {
    if (operand->dtype != operands[0]->dtype) {
      throw UserError("{}: expected operands of one dtype, got {} and {}", operation, operands[0]->dtype,
                      operand->dtype);
    }
  }
}

Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Size& size = shape[shape.size() - shorter.size() + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      throw UserError("{}: expected shapes that broadcast together, got {} and {}", operation, to_string(a),
                      to_string(b));
    }
  }
  return shape;
}

}  // namespace tensorweld
