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
  if (x->is<op::Transpose, op::Reshape, op::Broadcast>())
    return views::apply(b, *x, without_factor(b, x->inputs[0], scale));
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

/// The softmax whose NaNs `x` replaces by zeros, which is how exporters spell a query that sees no key; or null.
Value guarded_softmax(const Uses& uses, Value x) {
  if (!x->is(Function::Where) || uniform_value(x->inputs[1]) != 0 || !uses.has_one_use(x)) return nullptr;
  Value is_nan = x->inputs[0], softmax = x->inputs[2];
  const bool is_guard = is_nan->is(Function::NotEqual) && is_nan->inputs == std::vector{softmax, softmax};
  return is_guard && uses.has_one_use(is_nan) && uses.users(softmax).size() == 2 && !uses.is_result(softmax) ? softmax
                                                                                                             : nullptr;
}

/// A mask that adds 0 or minus infinity as the bool that chooses between them, and any other as it is.
Value as_choice(Builder& b, Value mask) {
  if (mask->is_view()) return views::apply(b, *mask, as_choice(b, mask->inputs[0]));
  Value chosen = mask->is<op::Cast>() && is_float(mask->inputs[0]->dtype) ? as_choice(b, mask->inputs[0]) : mask;
  if (chosen->dtype == DType::Bool) return chosen;
  if (!mask->is(Function::Where)) return mask;
  const auto is_choice = [&](size_t zero, size_t hidden) {
    return uniform_value(mask->inputs[zero]) == 0 && uniform_value(mask->inputs[hidden]) == -INFINITY;
  };
  return is_choice(1, 2) ? mask->inputs[0] : is_choice(2, 1) ? b.map(Function::Not, {mask->inputs[0]}) : mask;
}

Value find_attention(Rewriter& r, Value mixed) {
  if (!mixed->is<op::MatMul>() || mixed->inputs[1]->rank() < 3) return nullptr;
  Value softmax = mixed->inputs[0];
  while (only_relabels(softmax) && r.uses().has_one_use(softmax)) softmax = softmax->inputs[0];
  if (Value guarded = guarded_softmax(r.uses(), softmax)) {
    softmax = guarded;
  } else if (!r.uses().has_one_use(softmax)) {
    return nullptr;
  }
  if (!softmax->is<op::Softmax>() || softmax->as<op::Softmax>()->axis != softmax->rank() - 1) return nullptr;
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
    if (scores->terms.size() == 1) wide = as_choice(r, wide);
    const bool is_ready = wide->dtype == DType::Bool || (scores->terms.size() == 1 && wide->dtype == mixed->dtype);
    if (!is_ready) wide = r.cast(wide, compute_type(mixed->dtype));
    mask = mask != nullptr ? r.add(mask, wide) : wide;
  }
  Value attention = r.attention(as_heads(r, queries), as_heads(r, keys), as_heads(r, r[mixed->inputs[1]]),
                                mask != nullptr ? as_heads(r, mask) : nullptr, scores->scale, /*causal=*/false);
  return views::reshape(r, attention, mixed->shape);
}

}  // namespace

Graph recognize_attention(const Graph& graph) { return rewrite(graph, find_attention); }

}  // namespace tensorweld
