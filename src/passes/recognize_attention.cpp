// softmax(scale * q kᵀ + mask) v, spelled out.
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/views.h"

namespace tensorweld {
namespace {

struct Scores {
  Value product;
  double scale = 1;
  /// What is added, each in some shape of as many elements as the product.
  std::vector<Value> terms;
};

bool only_relabels(Value x) { return x->is<op::Reshape>() || (x->is<op::Cast>() && is_float(x->inputs[0]->dtype)); }

/// Of a product or quotient by a constant: the other operand and the factor.
std::optional<std::pair<Value, double>> split_factor(Value x) {
  if (!x->is(Function::Mul) && !x->is(Function::Div)) return std::nullopt;
  if (const auto right = uniform_value(x->inputs[1])) {
    return std::pair(x->inputs[0], x->is(Function::Mul) ? *right : 1 / *right);
  }
  const auto left = x->is(Function::Mul) ? uniform_value(x->inputs[0]) : std::nullopt;
  return left ? std::optional(std::pair(x->inputs[1], *left)) : std::nullopt;
}

std::optional<Scores> match_scores(const Uses& uses, Value x, int depth = 8) {
  if (depth == 0 || !uses.has_one_use(x)) return std::nullopt;
  if (x->is<op::MatMul>()) return x->inputs[1]->rank() > 2 ? std::optional(Scores{x}) : std::nullopt;
  if (only_relabels(x)) return match_scores(uses, x->inputs[0], depth - 1);
  if (const auto scaled = split_factor(x)) {
    std::optional<Scores> scores = match_scores(uses, scaled->first, depth - 1);
    if (!scores || !scores->terms.empty()) return std::nullopt;
    scores->scale *= scaled->second;
    return scores;
  }
  for (size_t side = 0; x->is(Function::Add) && x->inputs[0] != x->inputs[1] && side < 2; ++side) {
    if (std::optional<Scores> scores = match_scores(uses, x->inputs[side], depth - 1)) {
      scores->terms.push_back(x->inputs[1 - side]);
      return scores;
    }
  }
  return std::nullopt;
}

/// `x` without the constant that it was multiplied by, if any, which goes into `scale`.
Value without_factor(Builder& b, Value x, double& scale) {
  if (x->is<op::Transpose, op::Reshape>()) return views::apply(b, *x, without_factor(b, x->inputs[0], scale));
  // A 16-bit operand may have been scaled in float32.
  const auto scaled = split_factor(x->is<op::Cast>() ? x->inputs[0] : x);
  if (!scaled) return x;
  Value unscaled = x->is<op::Cast>() && scaled->first->is<op::Cast>() ? scaled->first->inputs[0] : scaled->first;
  if (unscaled->dtype != x->dtype) return x;
  scale *= scaled->second;
  return unscaled;
}

/// [batch..., rows, columns] with a batch of two axes.
Value as_heads(Builder& b, Value x) {
  const Size outer = element_count(std::span(x->shape).first(x->rank() - 3));
  return views::reshape(b, x, {outer, x->dim(-3), x->dim(-2), x->dim(-1)});
}

Value find_attention(Rewriter& r, Value mixed) {
  if (!mixed->is<op::MatMul>() || mixed->inputs[1]->rank() < 3) return nullptr;
  Value softmax = mixed->inputs[0];
  while (only_relabels(softmax) && r.uses().has_one_use(softmax)) softmax = softmax->inputs[0];
  if (!softmax->is<op::Softmax>() || softmax->as<op::Softmax>()->axis != softmax->rank() - 1 ||
      !r.uses().has_one_use(softmax)) {
    return nullptr;
  }
  std::optional<Scores> scores = match_scores(r.uses(), softmax->inputs[0]);
  if (!scores || scores->product->shape != mixed->inputs[0]->shape || softmax->dim(-1) != scores->product->dim(-1)) {
    return nullptr;
  }

  if (scores->product->inputs[0]->dtype != mixed->dtype || mixed->inputs[1]->dtype != mixed->dtype) return nullptr;
  Value queries = without_factor(r, r[scores->product->inputs[0]], scores->scale);
  Value keys = r.swap_axes(without_factor(r, r[scores->product->inputs[1]], scores->scale), -1, -2);
  if (!std::isfinite(scores->scale)) return nullptr;
  Value mask = nullptr;
  for (Value term : scores->terms) {
    Value wide = views::reshape(r, r[term], scores->product->shape);
    if (scores->terms.size() > 1 || wide->dtype != mixed->dtype) wide = r.cast(wide, compute_type(mixed->dtype));
    mask = mask != nullptr ? r.add(mask, wide) : wide;
  }
  Value attention = r.attention(as_heads(r, queries), as_heads(r, keys), as_heads(r, r[mixed->inputs[1]]),
                                mask != nullptr ? as_heads(r, mask) : nullptr, scores->scale, /*causal=*/false);
  return views::reshape(r, attention, mixed->shape);
}

}  // namespace

Graph recognize_attention(const Graph& graph) { return rewrite(graph, find_attention); }

}  // namespace tensorweld
