#include "frontend/onnx/constraints.h"

#include <algorithm>

#include "ops/movement.h"

namespace tensorweld::from_onnx {

void Constraints::require(const Size& holds, const std::string& text) {
  if (holds.is_constant() || !is_known_early(holds)) return b_.require(holds, "expected sizes with " + text);
  if (std::ranges::find(requirements_, holds, &Requirement::holds) != requirements_.end()) return;
  if (const std::optional<Refinement> refinement = inputs_.narrowing_to(holds)) throw Refinement(*refinement);
  requirements_.push_back({holds, text});
}

void Constraints::require_equal(const Size& first, const Size& second) {
  if (first == second) return;
  const Size holds = is_equal(first, second);
  for (const auto& [symbol, other] : {std::pair(first, second), std::pair(second, first)}) {
    const InputShapes::Origin* origin = inputs_.origin(symbol);
    if (origin == nullptr || holds == 0 || !is_known_early(other)) continue;
    // Of two names, the one with the user's range survives.
    if (origin->has_range && inputs_.origin(other) != nullptr && !inputs_.origin(other)->has_range) continue;
    const std::string name = symbol.to_string();
    if (!other.depends_on(name)) throw Refinement{name, other};
  }
  require(holds, formatted("{} = {}", first, second));
}

bool Constraints::assume(const Size& holds, const std::string& text) {
  const bool typically = holds.typical() != 0;
  require(typically ? holds : 1 - holds, typically ? text : formatted("not ({})", text));
  return typically;
}

void Constraints::require_natural(const Size& size) {
  if (size.min() < 0) require(1 - is_less(size, 0), formatted("{} >= 0", size));
}

void Constraints::require_positive(const Size& size) {
  if (size.min() < 1 && is_known_early(size)) require(is_less(0, size), formatted("{} > 0", size));
}

void Constraints::allow_empty(Value x, int axis) const {
  const std::optional<Refinement> refinement = inputs_.allowing_empty(x->dim(axis));
  // Converters put casts and quantisation between a cache and its use.
  while (refinement && x->is_elementwise()) x = x->inputs[0];
  if (refinement && x->is<op::Input>()) {
    throw Refinement(*refinement);
  }
}

Value Constraints::conform(Value x, int axis, const Size& size) {
  axis = ops::axis_index(axis, x->rank());
  require_equal(x->dim(axis), size);
  return b_.slice(x, axis, 0, size);
}

Value Constraints::reshape(Value x, const Shape& shape) {
  const Size wanted = element_count(shape);
  if (x->elements().is_constant() && wanted.is_constant()) return b_.reshape(x, shape);
  // Without the factors that they share, what is left may be a named size.
  Size have = x->elements(), want = wanted;
  for (const Size& factor : shape) {
    const std::optional<Size> rest = factor.min() > 0 ? exact_div(have, factor) : std::nullopt;
    if (!rest) continue;
    have = *rest;
    want = *exact_div(want, factor);
  }
  require_equal(have, want);
  return b_.reshape(x, shape);
}

Value Constraints::stretch(Value x, int axis, const Size& size) {
  const Size& own = x->dim(axis);
  if (own == 1 || own == size || (own.is_constant() && size.is_constant())) return x;
  if (is_known_early(own) && is_known_early(size)) {
    for (const auto& [symbol, other] : {std::pair(own, size), std::pair(size, own)}) {
      const InputShapes::Origin* origin = inputs_.origin(symbol);
      if (origin != nullptr && origin->has_example && symbol.typical() == 1 && other.typical() != 1) {
        throw Refinement{symbol.to_string(), 1};
      }
    }
    return conform(x, axis, size);
  }
  // Nothing can be assumed of data, so this stretches the axis if it turns out to have one element.
  require(max(is_equal(own, size), is_equal(own, 1)), formatted("{} = {} or 1", own, size));
  return b_.gather(x, axis, {b_.iota(size)}, OutOfRange::Clamp);
}

std::vector<Value> Constraints::align(std::vector<Value> operands, int skipped) {
  int rank = 0;
  for (Value x : operands) rank = std::max(rank, x->rank());
  for (int axis = -rank; axis < -skipped; ++axis) {
    const auto may_be_long = [&](Value x) { return x->rank() >= -axis && x->dim(axis).max() > 1; };
    for (Value& x : operands) {
      // As of `x[-1:]`, which is empty only where `x` is.
      if (x->rank() >= -axis && x->dim(axis).max() == 1 && is_known_early(x->dim(axis)) &&
          std::ranges::any_of(operands, may_be_long)) {
        x = conform(x, axis, 1);
      }
    }
    Size common = 1;
    for (Value x : operands) {
      if (x->rank() < -axis || x->dim(axis) == 1) continue;
      const Size& size = x->dim(axis);
      if (common == 1 || size.is_constant()) {
        common = size;
      } else if (!common.is_constant() && size != common) {
        if (!is_known_early(size) || !is_known_early(common)) {
          common = max(common, size) * min(min(common, size), 1);
        } else if (size.to_string().size() < common.to_string().size()) {
          common = size;
        }
      }
    }
    for (Value& x : operands) {
      if (x->rank() >= -axis) x = stretch(x, axis, common);
    }
  }
  return operands;
}

}  // namespace tensorweld::from_onnx
