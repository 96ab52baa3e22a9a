// softmax(scale * q kᵀ + mask) v, spelled out.
#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/views.h"

namespace tensorweld {
namespace {

/// A fill this low stays as it is when a score is added to it, even in float64.
constexpr double kAbsorbing = -0x1p100;

/// An Add to the scores, or a Where that fills some of them with a constant. It has as many elements as they have.
struct Masking {
  Value node;
  size_t side;  ///< The operand that the scores are.

  bool fills() const { return node->is(Function::Where); }
  /// The term or the fill.
  Value other() const { return node->inputs[(fills() ? 3 : 1) - side]; }
};

struct Scores {
  Value product;
  double scale = 1;
  std::vector<Masking> maskings;  ///< In order.
};

bool only_relabels(Value x) { return x->is<op::Reshape>() || (x->is<op::Cast>() && is_float(x->inputs[0]->dtype)); }

std::optional<Scores> match_scores(const Uses& uses, Value x, int depth = 8) {
  if (depth == 0 || !uses.has_one_use(x)) return std::nullopt;
  if (x->is<op::MatMul>()) return x->inputs[1]->rank() > 2 ? std::optional(Scores{x}) : std::nullopt;
  if (only_relabels(x)) return match_scores(uses, x->inputs[0], depth - 1);
  if (const auto scaled = split_factor(x)) {
    std::optional<Scores> scores = match_scores(uses, scaled->first, depth - 1);
    if (!scores || !scores->maskings.empty()) return std::nullopt;
    scores->scale *= scaled->second;
    return scores;
  }
  const bool fills = x->is(Function::Where);
  if (!fills && !x->is(Function::Add)) return std::nullopt;
  for (size_t side = fills ? 1 : 0; side < x->inputs.size(); ++side) {
    const Masking masking{x, side};
    if (masking.other() == x->inputs[side] || (fills && !uniform_value(masking.other()))) continue;
    if (std::optional<Scores> scores = match_scores(uses, x->inputs[side], depth - 1)) {
      scores->maskings.push_back(masking);
      return scores;
    }
  }
  return std::nullopt;
}

/// Whether a mask that is added can stand for each fill, also for a query that sees nothing else: its weights are even.
bool has_only_hiding_fills(const std::vector<Masking>& maskings) {
  return std::ranges::all_of(maskings, [&](const Masking& masking) {
    if (!masking.fills()) return true;
    const double fill = *uniform_value(masking.other());
    if (fill <= kAbsorbing) return true;
    // A higher fill is lowered to that. It would show if a term were added later, or had taken scores below it.
    const bool is_lowest = masking.node->dtype == DType::Float16 && fill == -65504;
    return &masking == &maskings.back() && (is_lowest || (fill <= -1e9 && maskings.size() == 1));
  });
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

/// All maskings as one mask of the product's shape, for attention in `dtype`; or null.
Value mask_of(Rewriter& r, const Scores& scores, DType dtype) {
  const DType wide = compute_type(dtype);
  const Shape& shape = scores.product->shape;
  Value mask = nullptr;
  for (const Masking& masking : scores.maskings) {
    if (masking.fills()) {
      Value kept = mask != nullptr ? r.cast(mask, wide) : r.scalar(0.0, wide);
      Value fill = r.scalar(std::min(*uniform_value(masking.other()), kAbsorbing), wide);
      Value condition = views::reshape(r, r[masking.node->inputs[0]], shape);
      mask = masking.side == 1 ? r.where(condition, kept, fill) : r.where(condition, fill, kept);
    } else {
      Value term = views::reshape(r, r[masking.other()], shape);
      mask = mask != nullptr ? r.add(r.cast(mask, wide), r.cast(term, wide)) : term;
    }
  }
  if (mask == nullptr) return nullptr;
  mask = as_choice(r, mask);
  return mask->dtype == DType::Bool || mask->dtype == dtype ? mask : r.cast(mask, wide);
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

  if (!has_only_hiding_fills(scores->maskings)) return nullptr;
  if (scores->product->inputs[0]->dtype != mixed->dtype || mixed->inputs[1]->dtype != mixed->dtype) return nullptr;
  Value queries = without_factor(r, r[scores->product->inputs[0]], scores->scale);
  Value keys = r.swap_axes(without_factor(r, r[scores->product->inputs[1]], scores->scale), -1, -2);
  if (!std::isfinite(scores->scale)) return nullptr;
  Value mask = mask_of(r, *scores, mixed->dtype);
  Value attention = r.attention(as_heads(r, queries), as_heads(r, keys), as_heads(r, r[mixed->inputs[1]]),
                                mask != nullptr ? as_heads(r, mask) : nullptr, scores->scale, /*causal=*/false);
  return views::reshape(r, attention, mixed->shape);
}

}  // namespace

Graph recognize_attention(const Graph& graph) { return rewrite(graph, find_attention); }

}  // namespace tensorweld
