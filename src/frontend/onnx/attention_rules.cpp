#include <cmath>
#include <limits>

#include "frontend/onnx/attention.h"
#include "frontend/onnx/rules.h"
#include "ops/layers.h"
#include "ops/loops.h"
#include "ops/movement.h"

namespace tensorweld::from_onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// One head of keys or values for each head of `queries`.
Value for_each_head(Builder& b, Value x, Value queries) {
  return ops::repeat_elements(b, x, 1, floor_div(queries->dim(1), max(x->dim(1), 1)));
}

double default_scale(Value queries) { return 1 / std::sqrt(static_cast<double>(queries->dim(-1).value())); }

/// `[B, H, L, S]` in the compute type.
Formula scores_of(Builder& b, const Attention& a) {
  Value product = b.matmul(a.queries, b.swap_axes(for_each_head(b, a.keys, a.queries), 2, 3), /*widened=*/true);
  return Formula(b, product) * (a.scale != 0 ? a.scale : default_scale(a.queries));
}

Value mix(Builder& b, Value weights, const Attention& a) {
  return b.cast(b.matmul(b.cast(weights, a.values->dtype), for_each_head(b, a.values, a.queries)), a.queries->dtype);
}

Results attention(const Call& c) {
  Builder& b = c.b;
  const bool is_packed = c.with_ranks(0, 3, 4)->rank() == 3;
  const auto heads = [&](size_t index, std::string_view count) {
    return is_packed ? split_heads(c, c.with_rank(index, 3), c.count(count)) : c.with_rank(index, 4);
  };
  Attention a{heads(0, "q_num_heads"), heads(1, "kv_num_heads"), heads(2, "kv_num_heads"), c.real("scale", 0)};
  a.causal = c.flag("is_causal");
  a.softcap = c.real("softcap", 0);
  a.window_before = c.integer("left_window_size", -1);
  a.window_after = c.integer("right_window_size", -1);
  if (c.optional(4) != nullptr) {
    a.offset = b.size_value(c.with_rank(4, 4)->dim(2));
    a.keys = join(c, {c[4], a.keys}, 2);
    a.values = join(c, {c[5], a.values}, 2);
  }
  if (c.optional(6) != nullptr) {
    const Formula length(b, ops::along_axis(b, c[6], 0, 4));
    a.offset = length - b.size_value(a.queries->dim(2));
    a.visible = length.above(b.iota(a.keys->dim(2)));
  }
  if (Value mask = c.optional(3)) {
    const bool is_bool = mask->dtype == DType::Bool;
    if (!is_bool && !is_float(mask->dtype)) mask = b.cast(mask, a.queries->dtype);
    // A mask may stop short of the last keys.
    if (const Size missing = a.keys->dim(2) - mask->dim(-1); missing.is_constant() && c.opset >= 24) {
      mask = b.pad(mask, is_bool ? b.scalar(false, DType::Bool) : b.scalar(kHidden, mask->dtype), -1, 0, missing);
    }
    is_bool ? a.restrict_to(c, mask) : a.add_bias(c, mask);
  }
  std::vector<Value> stages;
  Value y = a.compute(c, c.wants(3) ? &stages : nullptr);
  Results results = {is_packed ? merge_heads(b, y) : y, a.keys, a.values};
  if (c.wants(3)) results.emplace_back(b.cast(stages.at(c.integer("qk_matmul_output_mode", 0)), c[0]->dtype));
  return results;
}

Results flex_attention(const Call& c) {
  const Attention a{c.with_rank(0, 4), c.with_rank(1, 4), c.with_rank(2, 4), c.real("scale", 0)};
  const DType dtype = carrier_dtype(c.type("softmax_precision", onnx::element_type(compute_type(c[0]->dtype))));
  const auto modified = [&](std::string_view name, Value x) {
    return c.has(name) ? c.run(name, {x}).at(0).tensor() : x;
  };
  return mix(c.b, modified("prob_mod", c.b.softmax(modified("score_mod", scores_of(c.b, a).to(dtype)), -1)), a);
}

Results rotary_embedding(const Call& c) {
  const bool is_packed = c.with_ranks(0, 3, 4)->rank() == 3;
  const auto angles = [&](size_t index) {
    Value table = c.optional(3) != nullptr ? c.b.gather(c[index], 0, {c[3]}, OutOfRange::Error) : c[index];
    return ops::insert_axis(c.b, table, 1);
  };
  Value y = rotate(c, is_packed ? split_heads(c, c[0], c.count("num_heads")) : c[0], angles(1), angles(2),
                   c.flag("interleaved"));
  return is_packed ? merge_heads(c.b, y) : y;
}

Results linear_attention(const Call& c) {
  Builder& b = c.b;
  const int64_t key_heads = c.count("kv_num_heads");
  const int64_t heads = c.integer("v_num_heads", 0) != 0 ? c.count("v_num_heads") : key_heads;
  const auto split = [&](size_t index, const Size& count) {
    return split_heads(c, b.cast(c.with_rank(index, 3), DType::Float32), count);
  };
  Value values = split(2, heads), keys = for_each_head(b, split(1, key_heads), values);
  Value queries = split(0, c.count("q_num_heads"));
  if (heads != key_heads) queries = for_each_head(b, queries, values);
  Value decays = c.optional(4) != nullptr ? split(4, heads) : nullptr;
  Value betas = c.optional(5) != nullptr ? split(5, c[5]->dim(-1)) : nullptr;
  Value start = c.optional(3) != nullptr
                    ? b.cast(c[3], DType::Float32)
                    : b.full({keys->dim(0), heads, keys->dim(3), values->dim(3)}, 0.0, DType::Float32);
  const DType state_dtype = c.optional(3) != nullptr ? c[3]->dtype : c[0]->dtype;

  const std::vector<Value> results =
      ops::repeat(b, keys->dim(2), {start}, [&](Value step, const std::vector<Value>& carried) {
        const auto row = [&](Value x) { return Formula(b, ops::insert_axis(b, ops::element_at(b, x, 2, step), 2)); };
        Formula state(b, carried[0]);
        if (decays != nullptr) state = state * b.swap_axes(row(decays).apply(Function::Exp), 2, 3);
        const Formula update = betas != nullptr ? (row(values) - b.matmul(row(keys), state)) * row(betas) : row(values);
        state = state + update * b.swap_axes(row(keys), 2, 3);
        Builder::Iteration next{nullptr, {state}, {b.matmul(row(queries), for_each_head(b, state, queries))}};
        if (c.wants(2)) next.stacked.push_back(state);
        return next;
      });
  const double scale = c.real("scale", 0) != 0 ? c.real("scale") : default_scale(queries);
  Value y = b.reshape(b.swap_axes(results[1], 0, 1), {keys->dim(0), keys->dim(2), queries->dim(1) * values->dim(3)});
  Results outputs = {(Formula(b, y) * scale).to(c[0]->dtype), b.cast(results[0], state_dtype)};
  if (c.wants(2)) outputs.emplace_back(b.cast(b.swap_axes(results[2], 0, 1), state_dtype));
  return outputs;
}

}  // namespace

Value split_heads(const Call& c, Value x, const Size& heads) {
  return c.b.swap_axes(c.constraints.reshape(x, {x->dim(0), x->dim(1), heads, floor_div(x->dim(2), heads)}), 1, 2);
}

Value merge_heads(Builder& b, Value x) {
  return b.reshape(b.swap_axes(x, 1, 2), {x->dim(0), x->dim(2), x->dim(1) * x->dim(3)});
}

Value rotate(const Call& c, Value x, Value cosines, Value sines, bool interleaved) {
  const std::vector<Value> aligned = c.constraints.align({x, cosines, sines}, 1);
  return ops::rotary_embedding(c.b, aligned[0], aligned[1], aligned[2], interleaved);
}

void Attention::restrict_to(const Call& c, Value allowed) {
  visible = visible != nullptr ? c.map(Function::And, {visible, allowed}) : allowed;
}

void Attention::add_bias(const Call& c, Value term) {
  bias = bias != nullptr ? c.map(Function::Add, {bias, c.b.cast(term, bias->dtype)}) : term;
}

Value Attention::compute(const Call& c, std::vector<Value>* stages) const {
  Builder& b = c.b;
  Attention a = *this;
  a.keys = c.constraints.conform(keys, 0, queries->dim(0));
  a.values = c.constraints.conform(c.constraints.conform(values, 0, queries->dim(0)), 2, keys->dim(2));
  const Shape shape = {queries->dim(0), queries->dim(1), queries->dim(2), keys->dim(2)};
  const bool is_fused = stages == nullptr && softcap <= 0 && sinks == nullptr;
  const bool kernel_is_causal = causal && is_fused && (offset == nullptr || uniform_value(offset) == 0);
  // How far each key is ahead of each query.
  Formula ahead = Formula(b, ops::positions(b, shape, 3)) - ops::positions(b, shape, 2);
  if (offset != nullptr) ahead = ahead - offset;
  if (causal && !kernel_is_causal) a.restrict_to(c, ahead.below(1));
  if (window_before >= 0) a.restrict_to(c, ~ahead.below(b.size_value(-window_before)));
  if (window_after >= 0) a.restrict_to(c, ~ahead.above(b.size_value(window_after)));
  Value mask = a.visible != nullptr ? a.visible : bias;
  if (a.visible != nullptr && bias != nullptr)
    mask = c.map(Function::Where, {a.visible, bias, b.scalar(kHidden, bias->dtype)});
  for (int axis = -1; mask != nullptr && axis >= -std::min(mask->rank(), 4); --axis) {
    if (mask->dim(axis) != 1) mask = c.constraints.conform(mask, axis, shape[4 + axis]);
  }
  if (is_fused) {
    return b.attention(queries, a.keys, b.cast(a.values, queries->dtype), mask,
                       scale != 0 ? scale : default_scale(queries), kernel_is_causal);
  }

  const Formula scores = scores_of(b, a);
  const Formula capped = softcap > 0 ? (scores / softcap).apply(Function::Tanh) * softcap : scores;
  Formula masked = capped;
  if (mask != nullptr)
    masked = mask->dtype == DType::Bool ? capped.where(mask, kHidden) : capped + b.cast(mask, capped->dtype);
  Value rivals = masked;
  if (sinks != nullptr) {
    Value sink = ops::along_axis(b, b.cast(sinks, masked->dtype), 1, 4);
    rivals = b.concat({masked, b.broadcast(sink, {shape[0], shape[1], shape[2], 1})}, 3);
  }
  const Formula sees_none = Formula(b, b.reduce(Reduction::Max, masked, {3})).equals(kHidden);
  const Formula weights = Formula(b, b.slice(b.softmax(rivals, 3), 3, 0, shape[3])).where(~sees_none, 0);
  if (stages != nullptr) *stages = {scores, capped, masked, weights};
  return mix(b, weights, a);
}

Rules attention_rules() {
  return {{"Attention", attention},
          {"ai.onnx.preview.FlexAttention", flex_attention},
          {"RotaryEmbedding", rotary_embedding},
          {"LinearAttention", linear_attention}};
}

}  // namespace tensorweld::from_onnx
