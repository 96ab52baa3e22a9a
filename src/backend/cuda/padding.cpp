#include "backend/cuda/padding.h"

#include <algorithm>
#include <ranges>

#include "backend/cuda/families.h"
#include "backend/cuda/indexing.h"
#include "passes/rewrite.h"

namespace tensorweld::cuda {
namespace {

Coordinates symbols_for(const Shape& shape) {
  Coordinates at;
  for (size_t axis = 0; axis < shape.size(); ++axis) at.push_back(index_symbol(std::to_string(axis), shape[axis]));
  return at;
}

/// An element of an input.
struct Place {
  Value input;
  Size offset;
};

/// An input's element such that where it is zero, so is `x` at `at`.
std::optional<Place> zero_source(Value x, const Coordinates& at, int depth = 16) {
  if (x->is<op::Input>()) return Place{x, offset_of(at, dense_strides(x->shape))};
  if (depth == 0 || x->stage != Stage::Call) return std::nullopt;
  if (x->is_view()) return zero_source(x->inputs[0], source_of(*x, at), depth - 1);
  const bool keeps_zero = x->is<op::Cast>() || (x->is(Function::NotEqual) && uniform_value(x->inputs[1]) == 0.0);
  if (!keeps_zero && !x->is(Function::And)) return std::nullopt;
  const std::optional<Place> first = zero_source(x->inputs[0], at, depth - 1);
  return first || keeps_zero ? first : zero_source(x->inputs[1], at, depth - 1);
}

/// The input [sequence, token] that hides the keys of self-attention on the tensor cores, or null.
Value mask_behind(Value attention) {
  if (!attention->is<op::Attention>() || attention->inputs.size() < 4 || attention->inputs[3]->dtype != DType::Bool ||
      !is_narrow_float(attention->dtype) || attention->dim(2) == 1) {
    return nullptr;
  }
  const Shape& scores = attention->inputs[3]->shape;
  const Coordinates at = symbols_for(scores);
  const std::optional<Place> source = zero_source(attention->inputs[3], at);
  const bool fits = source && source->input->shape == Shape{scores[0], scores[3]} && scores[2] == scores[3] &&
                    source->offset == at[0] * scores[3] + at[3] &&
                    source->input->elements().max() >= kLeastPaddedTokens;
  return fits ? source->input : nullptr;
}

Value first_mask(const Graph& graph) {
  const auto found = std::ranges::find_if(graph.nodes(), mask_behind);
  return found != graph.nodes().end() ? mask_behind(*found) : nullptr;
}

/// Goes from the results back, and notes the values of which some user needs more than the live rows.
class Demand {
 public:
  Demand(const Graph& graph, Value mask) : padding_{mask}, length_(mask->dim(1)) {
    const Uses uses(graph);
    for (Value result : graph.results()) whole_.insert(without_views(result));
    for (Value node : std::views::reverse(graph.nodes())) {
      if (!uses.is_live(node) || node->is_view() || node->stage != Stage::Call) continue;
      if (mask_behind(node) == mask) padding_.masked.insert(node);
      if (!whole_.contains(node) && token_of(node, symbols_for(node->shape))) padding_.partial.insert(node);
      for (size_t operand = 0; operand < node->inputs.size(); ++operand) note_use(node, operand);
    }
  }

  Padding take() { return std::move(padding_); }

 private:
  /// The token that an element belongs to, if the value has a row for each.
  std::optional<Size> token_of(Value x, const Coordinates& at) const {
    if (x->is<op::Attention>())
      return padding_.masked.contains(x) || mask_behind(x) == padding_.mask ? std::optional(at[0] * length_ + at[2])
                                                                            : std::nullopt;
    const std::optional<Size> row = exact_div(x->elements(), padding_.mask->elements());
    if (!row || !row->is_constant() || row->value() == 0) return std::nullopt;
    return floor_div(offset_of(at, dense_strides(x->shape)), *row);
  }

  /// Tokens, of which each must be live for `user` to need its operand at `at`.
  std::vector<Size> conditions(Value user, size_t operand, Coordinates at) const {
    std::vector<Size> tokens;
    if (user->is(Function::Where) && operand == 1) {
      const std::optional<Place> source = zero_source(user->inputs[0], at);
      if (source && source->input == padding_.mask) tokens.push_back(source->offset);
    }
    if (padding_.masked.contains(user) && (operand == 1 || operand == 2)) tokens.push_back(at[0] * length_ + at[2]);
    if (!padding_.partial.contains(user)) return tokens;

    const bool mixes_last_axis = operand == 0 && user->is<op::MatMul, op::Normalize, op::Moments, op::Attention>();
    if (const auto* reduce = user->as<op::Reduce>()) {
      for (const int axis : reduce->axes) at[axis] = 0;
    } else if (mixes_last_axis) {
      at.back() = index_symbol("column", user->dim(-1));
    } else if (!user->is_elementwise()) {
      return tokens;
    }
    tokens.push_back(token_of(user, at).value());
    return tokens;
  }

  void note_use(Value user, size_t operand) {
    Value x = user->inputs[operand];
    if (x->stage != Stage::Call || whole_.contains(without_views(x))) return;
    Coordinates at = symbols_for(x->shape);
    const std::vector<Size> tokens = conditions(user, operand, at);
    for (; x->is_view(); x = x->inputs[0]) at = source_of(*x, at);
    const std::optional<Size> token = token_of(x, at);
    const bool is_live = token && (exact_div(*token, length_) || std::ranges::count(tokens, *token) > 0);
    if (!is_live) whole_.insert(x);
  }

  Padding padding_;
  Size length_;
  std::unordered_set<Value> whole_;
};

}  // namespace

bool Padding::can_skip_rows_of(Value matmul) const {
  if (!matmul->is<op::MatMul>() || !partial.contains(matmul)) return false;
  const MatmulShape shape(*matmul);
  return shape.batch == 1 && shape.rows == mask->elements();
}

std::optional<Padding> find_padding(const Graph& graph) {
  Value mask = first_mask(graph);
  if (mask == nullptr) return std::nullopt;
  Padding padding = Demand(graph, mask).take();
  const bool gains = std::ranges::any_of(padding.partial, [&](Value x) { return padding.can_skip_rows_of(x); });
  return gains ? std::optional(std::move(padding)) : std::nullopt;
}

Graph choose_masked_zeros(const Graph& graph) {
  Value mask = first_mask(graph);
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (mask == nullptr || !old->is(Function::Mul) || !is_float(old->dtype)) return nullptr;
    for (Value factor : old->inputs) {
      const std::optional<Place> source = zero_source(factor, symbols_for(old->shape));
      if (!source || source->input != mask) continue;
      return r.where(r.cast(r[factor], DType::Bool), r.mul(r[old->inputs[0]], r[old->inputs[1]]),
                     r.scalar(0.0, old->dtype));
    }
    return nullptr;
  });
}

}  // namespace tensorweld::cuda
