#include "ops/layers.h"

#include <algorithm>

#include "ops/formula.h"
#include "ops/movement.h"

namespace tensorweld::ops {
namespace {

Value with_rank(Builder& b, Value x, int rank) { return reshape_axes(b, x, 0, 0, Shape(rank - x->rank(), 1)); }

}  // namespace

Value matmul(Builder& b, Value left, Value right) {
  if (right->rank() == 1) return remove_axes(b, matmul(b, left, insert_axis(b, right, 1)), {-1});
  if (left->rank() == 1) return remove_axes(b, b.matmul(insert_axis(b, left, 0), right), {-2});
  return b.matmul(left, right);
}

Value linear(Builder& b, Value x, Value weight, Value bias) {
  Value product = matmul(b, x, weight->rank() == 1 ? weight : b.swap_axes(weight, 0, 1));
  return bias != nullptr ? b.add(product, bias) : product;
}

Value batch_norm(Builder& b, Value x, int axis, Value mean, Value variance, Value scale, Value bias, double epsilon) {
  const auto wide = [&](Value value) { return Formula(b, b.cast(value, compute_type(x->dtype))); };
  Formula factor = (wide(variance) + epsilon).apply(Function::Rsqrt);
  if (scale != nullptr) factor = factor * wide(scale);
  Formula shift(b, bias != nullptr ? wide(bias) : b.full(factor->shape, 0.0, factor->dtype));
  if (mean != nullptr) shift = shift - wide(mean) * factor;
  return (wide(x) * along_axis(b, factor, axis, x->rank()) + along_axis(b, shift, axis, x->rank())).to(x->dtype);
}

Value layer_norm(Builder& b, Value x, int axes, Value scale, Value bias, double epsilon, bool centred) {
  const Size count = element_count(std::span(x->shape).last(axes));
  const auto flat = [&](Value value) {
    return value != nullptr ? reshape_axes(b, value, value->rank() - axes, value->rank(), {count}) : nullptr;
  };
  return b.reshape(b.normalize(flat(x), flat(scale), flat(bias), epsilon, centred), x->shape);
}

Value group_norm(Builder& b, Value x, const Size& groups, Value scale, Value bias, double epsilon) {
  const Size count = floor_div(x->dim(1), groups) * element_count(std::span(x->shape).subspan(2));
  Value rows = b.reshape(Formula(b, x).widened(), {x->dim(0), groups, count});
  Formula result(b, b.reshape(b.normalize(rows, nullptr, nullptr, epsilon, true), x->shape));
  if (scale != nullptr) result = result * along_axis(b, b.cast(scale, rows->dtype), 1, x->rank());
  if (bias != nullptr) result = result + along_axis(b, b.cast(bias, rows->dtype), 1, x->rank());
  return result.to(x->dtype);
}

Value attention(Builder& b, Value q, Value k, Value v, Value mask, double scale, bool causal) {
  const int given_rank = std::max({q->rank(), k->rank(), v->rank()});
  const int rank = std::max(given_rank, 4);
  Shape batch(rank - 3, 1);
  for (Value* operand : {&q, &k, &v}) {
    *operand = with_rank(b, *operand, rank);
    for (int i = 0; i < rank - 3; ++i) {
      if (batch[i] == 1) batch[i] = (*operand)->dim(i);
    }
  }
  const auto batched = [&](Value x, const Shape& inner) {
    Shape shape = batch;
    shape.insert(shape.end(), inner.begin(), inner.end());
    return reshape_axes(b, b.broadcast(x, shape), 0, rank - 3, {element_count(batch)});
  };
  const Size key_heads = k->dim(-3) == 1 ? v->dim(-3) : k->dim(-3);
  const Size heads = q->dim(-3) == 1 ? key_heads : q->dim(-3);
  Value result =
      b.attention(batched(q, {heads, q->dim(-2), q->dim(-1)}), batched(k, {key_heads, k->dim(-2), k->dim(-1)}),
                  batched(v, {key_heads, v->dim(-2), v->dim(-1)}),
                  mask != nullptr ? batched(mask, {heads, q->dim(-2), k->dim(-2)}) : nullptr, scale, causal);
  return remove_axes(b, reshape_axes(b, result, 0, 1, batch), axis_range(0, rank - given_rank));
}

Value rotary_embedding(Builder& b, Value x, Value cosines, Value sines, bool interleaved) {
  const Size& pairs = cosines->dim(-1);
  const auto wide = [&](Value value) { return Formula(b, b.cast(value, compute_type(x->dtype))); };
  const Formula first = wide(b.slice(x, -1, 0, pairs, interleaved ? 2 : 1));
  const Formula second = wide(b.slice(x, -1, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1));
  const int pair_axis = interleaved ? -1 : -2;
  Value turned = b.concat({insert_axis(b, first * wide(cosines) - second * wide(sines), pair_axis),
                           insert_axis(b, first * wide(sines) + second * wide(cosines), pair_axis)},
                          pair_axis);
  turned = reshape_axes(b, b.cast(turned, x->dtype), x->rank() - 1, x->rank() + 1, {pairs * 2});
  return b.concat({turned, b.slice(x, -1, pairs * 2, x->dim(-1) - pairs * 2)}, -1);
}

}  // namespace tensorweld::ops
