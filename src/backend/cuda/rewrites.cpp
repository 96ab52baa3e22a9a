#include "backend/cuda/rewrites.h"

#include <algorithm>
#include <unordered_set>

#include "backend/cuda/candidates.h"
#include "backend/cuda/families.h"
#include "backend/cuda/indexing.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace tensorweld::cuda {
namespace {

/// Whether `x` is likely to leave the epilogue of a tensor-core matmul, which can measure its rows on the way.
bool follows_matmul(Value x, const Uses& uses, const Target& target, int depth = 8) {
  if (x->is<op::MatMul>()) return matmul_family(*x, target) == Family::Matmul;
  if (depth == 0 || !(x->is_elementwise() || x->is<op::Reshape>())) return false;
  return std::ranges::any_of(x->inputs, [&](Value input) {
    return uses.has_one_use(input) && input->rank() > 0 && input->dim(-1) == x->dim(-1) &&
           follows_matmul(input, uses, target, depth - 1);
  });
}

bool absorbs(Value matmul, Value normalize, const Uses& uses, const Target& target) {
  if (!matmul->is<op::MatMul>() || matmul->inputs[0] != normalize || !normalize->is<op::Normalize>()) return false;
  const bool known_at_load =
      std::ranges::all_of(std::array{matmul->inputs[1], normalize->inputs[1], normalize->inputs[2]},
                          [](Value value) { return value->stage != Stage::Call; });
  if (!known_at_load || matmul->inputs[1]->rank() != 2 || !is_narrow_float(normalize->dtype)) return false;
  const Family family = matmul_family(*matmul, target);
  return family == Family::Matvec || (family == Family::Matmul && normalize->dim(-1).is_multiple_of(16) &&
                                      follows_matmul(normalize->inputs[0], uses, target));
}

/// A matmul of a normalisation whose rows were regrouped, as for `addmm`, reads it directly.
Value multiply_before_reshape(Rewriter& r, Value old) {
  if (!old->is<op::MatMul>() || old->inputs[1]->rank() != 2) return nullptr;
  Value rows = without_reshapes(old->inputs[0]);
  if (!rows->is<op::Normalize>() || rows->rank() < 2 || rows->dim(-1) != old->inputs[0]->dim(-1)) return nullptr;
  return r.reshape(r.matmul_like(old, r[rows], r[old->inputs[1]]), old->shape);
}

/// A matmul by weights, and the bias that is added to it, if any. Nothing else reads either.
struct Layer {
  Value matmul;
  std::optional<ColumnMap> bias;
};

std::optional<Layer> match_layer(Value x, const Uses& uses, const Target& target, bool may_have_bias = true) {
  while (x->is<op::Cast>() && compute_type(x->dtype) == DType::Float32 && x->dtype != DType::Float8 &&
         uses.has_one_use(x))
    x = x->inputs[0];
  if (!uses.has_one_use(x) || x->stage != Stage::Call || compute_type(x->dtype) != DType::Float32) return std::nullopt;
  if (x->is<op::MatMul>()) {
    Value weights = x->inputs[1];
    // The copy engine takes the parts in whole chunks. A normalisation is better folded into its matmul.
    const bool suits = weights->rank() == 2 && weights->stage != Stage::Call &&
                       matmul_family(*x, target) == Family::Matmul &&
                       (weights->dim(0) * byte_size(weights->dtype)).is_multiple_of(128) &&
                       !without_reshapes(x->inputs[0])->is<op::Normalize>();
    return suits ? std::optional(Layer{x}) : std::nullopt;
  }
  if (!x->is(Function::Add) || !may_have_bias || x->rank() == 0) return std::nullopt;
  for (Value input : x->inputs) {
    const std::optional<ColumnMap> bias = match_column_map(x, input, x->dim(-1));
    if (const auto layer = bias ? match_layer(input, uses, target, false) : std::nullopt)
      return Layer{layer->matmul, bias};
  }
  return std::nullopt;
}

/// The sum of a tensor and a bias, perhaps rounded, which only one node reads.
std::optional<ColumnMap> match_biased(Value x, const Uses& uses) {
  if (x->is<op::Cast>() && x->inputs[0]->dtype == DType::Float32 && uses.has_one_use(x)) x = x->inputs[0];
  if (!x->is(Function::Add) || !uses.has_one_use(x) || x->stage != Stage::Call) return std::nullopt;
  return match_column_map(x, x->inputs[0], x->dim(-1));
}

struct Moments {
  Value mean, factor;
};

Moments moments_of(Rewriter& r, Value normalize) {
  const op::Normalize& options = *normalize->as<op::Normalize>();
  Value both = r.moments(r[normalize->inputs[0]], options.epsilon, options.centred);
  return {options.centred ? r.slice(both, -1, 0, 1) : nullptr, r.slice(both, -1, 1, 1)};
}

Value apply_normalization(Rewriter& r, Value normalize) {
  const auto [mean, factor] = moments_of(r, normalize);
  Value x = r.cast(r[normalize->inputs[0]], DType::Float32);
  Value scaled = r.mul(r.mul(mean != nullptr ? r.sub(x, mean) : x, factor), r[normalize->inputs[1]]);
  return r.cast(r.add(scaled, r[normalize->inputs[2]]), normalize->dtype);
}

/// Whether it is one of two normalisations of a matmul's result, of which one becomes Float8. Then the matmul measures
/// the rows for both, and the other is never stored.
bool is_normalized_twice(Value normalize, const Uses& uses, const Target& target) {
  Value x = normalize->inputs[0];
  const std::vector<Value>& users = uses.users(x);
  const auto becomes_float8 = [&](Value user) {
    return uses.has_one_use(user) && uses.users(user)[0]->dtype == DType::Float8;
  };
  return users.size() == 2 && users[0]->op == users[1]->op && std::ranges::any_of(users, becomes_float8) &&
         x->dim(-1).is_multiple_of(16) && follows_matmul(x, uses, target);
}

/// For a Normalize with one scale and no bias. It shares no arithmetic with `apply_normalization`, which would be
/// stored.
Value apply_uniform_normalization(Rewriter& r, Value normalize, double scale) {
  const auto [mean, factor] = moments_of(r, normalize);
  Value slope = r.mul(factor, r.scalar(scale, DType::Float32));
  Value scaled = r.mul(r.cast(r[normalize->inputs[0]], DType::Float32), slope);
  return mean != nullptr ? r.sub(scaled, r.mul(mean, slope)) : scaled;
}

Value multiply_then_normalize(Rewriter& r, Value matmul, Value bias) {
  Value normalize = matmul->inputs[0];
  // Weights usually lie in memory as [columns, depth], so the sums run along their lines.
  Value lines = r.cast(views::transpose(r, r[matmul->inputs[1]], {1, 0}), DType::Float32);
  const auto line_sums = [&](Value x) { return r.reshape(r.reduce(Reduction::Sum, x, {1}), {x->dim(0)}); };
  Value scaled = r.cast(r.mul(lines, r[normalize->inputs[1]]), normalize->dtype);
  Value product =
      r.matmul(r[normalize->inputs[0]], r.swap_axes(scaled, 0, 1), /*widened=*/true, matmul->as<op::MatMul>()->tf32);
  const auto [mean, factor] = moments_of(r, normalize);
  // The sums are of the rounded weights, so that a large mean cancels exactly.
  if (mean != nullptr) product = r.sub(product, r.mul(mean, line_sums(r.cast(scaled, DType::Float32))));
  product = r.mul(product, factor);
  if (bias != nullptr) bias = r.cast(bias, DType::Float32);
  if (uniform_value(normalize->inputs[2]) != 0.0) {
    Value shifted = line_sums(r.mul(lines, r[normalize->inputs[2]]));
    bias = bias != nullptr ? r.add(bias, shifted) : shifted;
  }
  return r.cast(bias != nullptr ? r.add(product, bias) : product, matmul->dtype);
}

}  // namespace

Graph remove_empty_tensors(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, Value old) -> Value {
    if (old->elements() == 0) return r.full(old->shape, false, old->dtype);
    if (old->inputs.empty()) return nullptr;
    if (old->is<op::Scatter>() && old->inputs[1]->elements() == 0) return r[old->inputs[0]];
    if (old->inputs[0]->elements() != 0) return nullptr;
    if (old->is<op::MatMul, op::Convolution>()) return r.full(old->shape, false, old->dtype);
    if (old->is<op::Pad, op::Unfold>()) return r.broadcast(r[old->inputs[1]], old->shape);
    const auto* reduce = old->as<op::Reduce>();
    return reduce != nullptr ? r.broadcast(r.identity(reduce->reduction, old->dtype), old->shape) : nullptr;
  });
}

Graph split_wide_concats(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, Value old) -> Value {
    const auto* concat = old->as<op::Concat>();
    if (concat == nullptr) return nullptr;
    std::vector<Value> parts = r.inputs_of(old);
    while (parts.size() > kMostConcatParts) {
      std::vector<Value> joined;
      for (size_t first = 0; first < parts.size(); first += kMostConcatParts) {
        const auto some = std::span(parts).subspan(first, std::min(kMostConcatParts, parts.size() - first));
        joined.push_back(r.concat({some.begin(), some.end()}, concat->axis));
      }
      parts = std::move(joined);
    }
    return r.concat(std::move(parts), concat->axis);
  });
}

Graph merge_added_matmuls(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (!old->is(Function::Add) || old->inputs[0] == old->inputs[1]) return nullptr;
    const std::array layers = {match_layer(old->inputs[0], r.uses(), target),
                               match_layer(old->inputs[1], r.uses(), target)};
    if (!layers[0] || !layers[1]) return nullptr;
    Value first = layers[0]->matmul;
    Value second = layers[1]->matmul;
    if (first->op != second->op || first->inputs[0]->dtype != second->inputs[0]->dtype) return nullptr;
    const auto both = [&](int operand, int axis) {
      return r.concat({r[first->inputs[operand]], r[second->inputs[operand]]}, axis);
    };
    Value bias = nullptr;
    for (const std::optional<Layer>& layer : layers) {
      if (!layer->bias) continue;
      Value own = r.cast(layer->bias->vector(r), DType::Float32);
      bias = bias != nullptr ? r.add(bias, own) : own;
    }
    Value product = r.emit(first->op, {both(0, -1), both(1, 0)}, DType::Float32, old->shape);
    return r.cast(bias != nullptr ? r.add(product, bias) : product, old->dtype);
  });
}

Graph merge_matmuls_by_inputs(const Graph& graph, const Target& target) {
  // No tile may span two matrices, so their widths must leave a choice of tiles.
  constexpr int64_t kColumnMultiple = 64;
  const auto suits = [&](Value matmul) {
    return is_hopper(target) && is_narrow_float(matmul->dtype) && matmul->dim(-1).is_multiple_of(kColumnMultiple) &&
           has_lines_in_input(*matmul) && matmul_family(*matmul, target) == Family::Matmul;
  };
  return merge_matmuls(graph, suits, kMostMergedInputs);
}

Graph widen_combining_scatters(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, Value old) -> Value {
    if (!old->is<op::Scatter>() || !old->as<op::Scatter>()->combine || byte_size(old->dtype) >= 4) return nullptr;
    const DType word = is_float(old->dtype) ? DType::Float32 : DType::Int32;
    std::vector<Value> inputs = r.inputs_of(old);
    for (Value& values : std::span(inputs).first(2)) values = r.cast(values, word);
    return r.cast(r.emit(old->op, inputs, word, old->shape), old->dtype);
  });
}

Graph pad_heads(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, Value old) -> Value {
    if (!old->is<op::Attention>() || !is_narrow_float(old->dtype) || !old->inputs[1]->dim(3).is_constant() ||
        !old->dim(3).is_constant()) {
      return nullptr;
    }
    std::vector<Value> inputs = r.inputs_of(old);
    for (Value& heads : std::span(inputs).first(3)) {
      heads = r.pad(heads, r.scalar(0.0, old->dtype), 3, 0, floor_mod(-heads->dim(3), 8));
    }
    return r.slice(r.emit(old->op, inputs, old->dtype, with_last(old->shape, inputs[2]->dim(3))), 3, 0, old->dim(3));
  });
}

Graph split_wide_heads(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (!old->is<op::Attention>() || !old->dim(3).is_multiple_of(16) || attention_family(*old, target)) return nullptr;
    const Size half = floor_div(old->dim(3), 2);
    const auto attend = [&](const Size& first) {
      std::vector<Value> inputs = r.inputs_of(old);
      inputs[2] = r.slice(inputs[2], 3, first, half);
      return r.emit(old->op, inputs, old->dtype, with_last(old->shape, half));
    };
    return attention_family(*attend(0), target) == Family::Attention ? r.concat({attend(0), attend(half)}, 3) : nullptr;
  });
}

Graph stack_shared_heads(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (!old->is<op::Attention>() || attention_family(*old, target) != Family::DecodeAttention) return nullptr;
    const Size& heads = old->inputs[1]->dim(1);
    if (heads == old->dim(1) || 2 * (old->dim(0) * heads).typical() < 3 * target.multiprocessors) return nullptr;
    std::vector<Value> inputs = r.inputs_of(old);
    const Shape stacked = {old->dim(0), heads, floor_div(old->dim(1), heads), old->dim(3)};
    inputs[0] = views::reshape(r, inputs[0], stacked);
    if (inputs.size() > 3) {
      if (views::aligned_shape(unbroadcast(inputs[3]), 4)[1] != 1) return nullptr;
      inputs[3] = r.broadcast(unbroadcast(inputs[3]), with_last(stacked, inputs[3]->dim(3)));
    }
    Value attention = r.emit(old->op, inputs, old->dtype, stacked);
    return attention_family(*attention, target) == Family::Attention ? r.reshape(attention, old->shape) : nullptr;
  });
}

Graph fold_normalizations(const Graph& original, const Target& target) {
  const Graph graph = rewrite(original, multiply_before_reshape);
  const Uses uses(graph);
  const auto is_absorbing = [&](Value node) {
    return !node->inputs.empty() && absorbs(node, node->inputs[0], uses, target);
  };
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (old->is<op::Normalize>()) {
      const bool folds =
          std::ranges::any_of(r.uses().users(old), [&](Value user) { return absorbs(user, old, uses, target); });
      return folds || is_normalized_twice(old, uses, target) ? apply_normalization(r, old) : nullptr;
    }
    if (old->dtype == DType::Float8 && old->is<op::Cast>() && old->inputs[0]->is<op::Normalize>()) {
      Value normalize = old->inputs[0];
      const std::optional<double> scale = uniform_value(normalize->inputs[1]);
      if (scale && uniform_value(normalize->inputs[2]) == 0.0 && is_normalized_twice(normalize, uses, target)) {
        return r.cast(apply_uniform_normalization(r, normalize, *scale), old->dtype);
      }
    }
    if (is_absorbing(old)) return multiply_then_normalize(r, old, nullptr);
    if (!old->is(Function::Add)) return nullptr;
    // The layer's own bias joins the normalisation's.
    for (Value matmul : old->inputs) {
      if (!is_absorbing(matmul) || !r.uses().has_one_use(matmul)) continue;
      if (const auto bias = match_column_map(old, matmul, matmul->dim(-1))) {
        return multiply_then_normalize(r, matmul, bias->vector(r));
      }
    }
    return nullptr;
  });
}

Graph merge_biases(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, Value old) -> Value {
    if (!old->is(Function::Add) || !is_narrow_float(old->dtype) || old->rank() == 0) return nullptr;
    const std::array terms = {match_biased(old->inputs[0], r.uses()), match_biased(old->inputs[1], r.uses())};
    if (!terms[0] || !terms[1] || old->inputs[0] == old->inputs[1]) return nullptr;
    const auto wide = [&](Value x) { return r.cast(x, DType::Float32); };
    Value bias = r.add(wide(terms[0]->vector(r)), wide(terms[1]->vector(r)));
    return r.cast(r.add(wide(r[terms[0]->tensor]), r.add(wide(r[terms[1]->tensor]), bias)), old->dtype);
  });
}

Graph split_long_reductions(const Graph& graph, const Target& target) {
  constexpr int64_t kElementsPerBlock = 8192;
  constexpr int64_t kWindowsPerBlock = 1024;
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    const auto* reduce = old->as<op::Reduce>();
    if (reduce == nullptr || reduce->axes != ops::axis_range(reduce->axes.front(), reduce->axes.back() + 1)) {
      return nullptr;
    }
    const Size extent = reduced_extent(*old);
    const Size outer = element_count(std::span(old->shape).first(reduce->axes[0]));
    const Size inner = element_count(std::span(old->shape).subspan(reduce->axes[0]));
    if (!extent.is_constant()) return nullptr;
    // A block takes neighbouring results together, to read whole sectors, or whole lines where it reads windows.
    Value unfold = window_behind(old->inputs[0]);
    const bool is_windowed = unfold != nullptr;
    const int64_t together = std::clamp<int64_t>(inner.typical(), 1, is_windowed ? 128 : 32);
    const int64_t blocks = std::max<int64_t>(old->elements().typical() / together, 1);
    const int64_t per_block = is_windowed ? kWindowsPerBlock : kElementsPerBlock;
    int64_t parts = 1;
    if (is_windowed && old->inputs[0]->elements().typical() >= 4 * kElementsPerBlock * target.multiprocessors) {
      // With work for several waves, a block takes whole lines of the image, whose neighbouring windows share loads.
      const Size& line = unfold->dim(unfold->rank() / 2 - 1);
      const int64_t lines =
          line.is_constant() && extent.is_multiple_of(line.value()) ? extent.value() / line.value() : 1;
      parts = std::clamp<int64_t>(extent.value() * together / (2 * kElementsPerBlock), 1, lines);
      while (lines % parts != 0) --parts;
    } else if (extent.value() * together > (is_windowed ? 2 : 4) * per_block &&
               blocks < target.multiprocessors / (is_windowed ? 1 : 2)) {
      const int64_t wanted =
          std::min(extent.value() * together / per_block, std::max<int64_t>(2 * target.multiprocessors / blocks, 2));
      parts = wanted + (wanted < 16 ? 2 : wanted / 8);
      while (extent.value() % parts != 0) --parts;
      if (2 * parts < wanted && !is_windowed) parts = wanted;
    }
    if (parts == 1) return nullptr;
    const int64_t each =
        extent.value() % parts == 0 ? extent.value() / parts : divide_up(extent.value(), 8 * parts) * 8;
    Value x = r[old->inputs[0]];
    if (each * parts != extent) {
      x = r.pad(r.reshape(x, {outer, extent, inner}), r.identity(reduce->reduction, x->dtype), 1, 0,
                each * parts - extent);
    }
    x = r.reshape(x, {outer, parts, each, inner});
    Value partial = r.reduce(reduce->reduction, r.cast(x, compute_type(old->dtype)), {2});
    return r.reshape(r.cast(r.reduce(reduce->reduction, partial, {1}), old->dtype), old->shape);
  });
}

}  // namespace tensorweld::cuda
