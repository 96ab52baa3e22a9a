// The generator's steps of several operations.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/layers.h"
#include "ops/movement.h"
#include "random/graphs/generator.h"

namespace tensorweld {
namespace {

/// Weights that keep sums of `terms` products near 1.
Contents scaled_for(const Size& terms) { return {.spread = 2 / std::sqrt(static_cast<double>(terms.typical() + 1))}; }

}  // namespace

Value Generator::linear(Value x, const Size& columns) {
  const Size& depth = x->dim(-1);
  Value weights = chance(70) ? b_.swap_axes(source(x->dtype, {columns, depth}, scaled_for(depth), 90), 0, 1)
                             : source(x->dtype, {depth, columns}, scaled_for(depth), 80);
  Value y = b_.matmul(x, weights, /*widened=*/chance(5), /*tf32=*/x->dtype == DType::Float32 && chance(20));
  return chance(60) ? b_.add(y, source(y->dtype, {columns}, {}, 90)) : y;
}

Value Generator::epilogue(Value x) {
  for (values_.push_back(x); chance(60); values_.push_back(x)) {
    const Size half = floor_div(x->dim(-1), 2);
    const auto gate = [&](Value a, Value b) {
      if (chance(50)) std::swap(a, b);
      return b_.mul(b_.map(pick({Function::Silu, Function::Gelu}), {floating(a)}), floating(b));
    };
    switch (between(0, 8)) {
      case 0: x = gate(b_.slice(x, -1, 0, half, 2), b_.slice(x, -1, 1, half, 2)); break;
      case 1: x = gate(b_.slice(x, -1, 0, half), b_.slice(x, -1, half, half)); break;
      case 2: x = chance(50) ? view(x) : with_rank(x, between(1, 4)); break;
      case 3: x = cast(x); break;
      case 4: {
        const int size = pick({2, 4, 8, 16});
        if (x->rank() < 2 || !x->dim(-1).is_multiple_of(size)) break;
        Shape heads = x->shape;
        heads.back() = floor_div(heads.back(), size);
        heads.emplace_back(size);
        x = map(b_.swap_axes(b_.reshape(x, heads), -2, between(0, x->rank() - 2)));
        break;
      }
      default: x = b_.broadcast(map(x), x->shape);
    }
  }
  return x;
}

Value Generator::product(Value x) {
  if (x->dtype == DType::Bool || x->rank() < 2) x = with_rank(floating(x), std::max(x->rank(), 2));
  if (largest(x->dim(-1)) > 5000) return x;
  const Size columns = chance(5) ? pick({384, 1000, 1024}) : line_size();
  if (chance(25)) {
    Shape shape = x->shape;
    shape.back() = columns;
    shape[x->rank() - 2] = x->dim(-1);
    if (largest(element_count(shape)) < 2'000'000) return epilogue(b_.matmul(x, operand(x->dtype, shape)));
  }
  if (chance(75)) return epilogue(linear(x, columns));
  // Products of one input are merged.
  Value first = values_.emplace_back(floating(linear(x, columns)));
  Value second = b_.cast(linear(x, chance(70) ? columns : line_size()), first->dtype);
  return first->shape == second->shape ? epilogue(b_.mul(b_.map(Function::Gelu, {first}), second))
                                       : b_.concat({first, second}, -1);
}

Value Generator::convolution(Value x) {
  x = with_rank(floating(x), pick({3, 4, 4, 4, 5}));
  const bool channels_first = chance(25);
  if (channels_first) x = b_.swap_axes(x, 1, -1);
  if (!x->dim(-1).is_constant() || x->dim(-1) == 0 || x->dim(-1).value() > 300) return x;
  const int64_t channels = x->dim(-1).value();
  const int64_t groups = chance(55) ? 1 : std::gcd(channels, pick<int64_t>({2, 4, 16, channels, channels}));
  const Window window = any_window(x);
  Shape shape = {groups * (groups > 2 ? pick({1, 1, 2, 4}) : is_large_ ? line_size() : pick({1, 3, 8, 16, 40}))};
  shape.insert(shape.end(), window.size.begin(), window.size.end());
  shape.emplace_back(channels / groups);
  Value filter = source(x->dtype, shape, scaled_for(element_count(std::span(shape).subspan(1))), 85);
  Value y = b_.convolution(x, filter, window, groups);
  if (chance(40)) y = b_.add(b_.mul(y, source(y->dtype, {shape[0]}, {}, 90)), source(y->dtype, {shape[0]}, {}, 90));
  return epilogue(channels_first ? b_.swap_axes(y, 1, -1) : y);
}

Value Generator::spelled_out_normalize(Value x, bool centred) {
  Value wide = chance(70) ? b_.cast(x, compute_type(x->dtype)) : x;
  const int axis = chance(85) ? -1 : any_axis(x);
  const auto mean = [&](Value v) {
    return b_.div(b_.reduce(Reduction::Sum, v, {axis}), b_.cast(b_.size_value(v->dim(axis)), v->dtype));
  };
  Value distance = values_.emplace_back(centred ? b_.sub(wide, mean(wide)) : wide);
  Value variance = b_.add(mean(b_.mul(distance, distance)), number(0.0625, wide));
  return b_.cast(chance(50) ? b_.mul(distance, b_.map(Function::Rsqrt, {variance}))
                            : b_.div(distance, b_.map(Function::Sqrt, {variance})),
                 x->dtype);
}

/// Mostly of an image that lies channels-last.
Value Generator::group_norm(Value x) {
  x = with_rank(floating(x), between(3, 4));
  if (!x->dim(-1).is_constant() || x->dim(-1) == 0) return x;
  const Size groups = std::gcd(x->dim(-1).value(), pick({1, 2, 8, 32}));
  Value shifted = chance(30) ? b_.add(x, number(8, x)) : x;
  Value image = chance(85) ? ops::move_axis(b_, shifted, -1, 1) : b_.swap_axes(shifted, 1, -1);
  const auto per_channel = [&](double mean) {
    return chance(70) ? source(x->dtype, {x->dim(-1)}, {mean}, 95) : nullptr;
  };
  Value y = ops::group_norm(b_, image, groups, per_channel(1), per_channel(0), 1e-2);
  return epilogue(chance(70) ? ops::move_axis(b_, y, 1, -1) : y);
}

Value Generator::normalize(Value x) {
  if (chance(15)) return group_norm(x);
  x = with_rank(floating(x), std::max(x->rank(), 2));
  if (largest(x->dim(-1)) > 5000) return x;
  if (chance(40)) x = linear(x, line_size());
  if (chance(40)) x = b_.add(x, chance(70) ? operand(x->dtype, x->shape) : number(8, x));
  values_.push_back(x);
  if (chance(8)) return b_.moments(x, 1e-2, chance(50));
  const auto per_channel = [&](double mean) {
    return chance(75) ? source(x->dtype, {x->dim(-1)}, {mean}, 95) : nullptr;
  };
  Value y = chance(25) ? floating(epilogue(spelled_out_normalize(x, chance(60))))
                       : b_.normalize(x, per_channel(1), per_channel(0), 1e-2, chance(60));
  values_.push_back(y);
  if (y->rank() < 2 || chance(25)) return y;
  if (chance(70)) return product(chance(25) ? with_rank(y, between(2, 3)) : y);
  // The normalised value is also a residual.
  Value mixed = values_.emplace_back(b_.cast(linear(y, largest(y->dim(-1)) < 600 ? y->dim(-1) : 1), y->dtype));
  return chance(50) ? stretch(y) : b_.add(mixed, y);
}

Value Generator::reduction_chain(Value x) {
  if (x->rank() == 0) return x;
  x = floating(chance(50) ? b_.broadcast(map(x), x->shape) : x);
  std::vector<int> axes = {chance(50) ? x->rank() - 1 : any_axis(x)};
  if (axes[0] > 0 && chance(25)) axes.push_back(between(0, axes[0] - 1));
  do {
    values_.push_back(x);
    if (chance(15)) axes = {any_axis(x)};
    if (chance(30)) {
      x = b_.softmax(x, axes[0]);
      continue;
    }
    Value total = values_.emplace_back(b_.reduce(pick({Reduction::Sum, Reduction::Max}), x, axes));
    if (chance(40)) total = floating(map(total));
    x = b_.map(pick({Function::Sub, Function::Mul}),
               {chance(80) ? x : operand(x->dtype, x->shape), b_.cast(total, x->dtype)});
  } while (chance(45));
  return chance(30) ? b_.reduce(Reduction::Sum, x, axes) : x;
}

/// [batch, heads, length, size], often as a view of a projection.
Value Generator::heads(DType dtype, const Shape& shape) {
  if (chance(50)) return operand(dtype, shape);
  const Size width = shape[1] * shape[3];
  Value x = chance(30) ? b_.cast(linear(operand(dtype, {shape[0], shape[2], 16}, 0), width), dtype)
                       : operand(dtype, {shape[0], shape[2], width}, 1);
  return b_.swap_axes(b_.reshape(x, {shape[0], shape[2], shape[1], shape[3]}), 1, 2);
}

Value Generator::attention_mask(DType dtype, const Shape& scores) {
  switch (between(0, 5)) {
    case 0: return partner(DType::Bool, scores);
    case 1: return partner(pick({dtype, DType::Float32}), scores);
    case 2: return b_.where(partner(DType::Bool, scores), b_.scalar(0.0, dtype), b_.scalar(-HUGE_VAL, dtype));
    case 3: return b_.map(Function::Less, {b_.iota(scores[3]), source(DType::Int64, {scores[0], 1, 1, 1})});
    default: return nullptr;
  }
}

Value Generator::spelled_out_attention(Value q, Value k, Value v) {
  const int rank = between(3, 4);
  if (chance(40)) q = b_.mul(q, number(0.5, q));
  Value scores = b_.matmul(with_rank(q, rank), b_.swap_axes(with_rank(k, rank), -1, -2));
  if (chance(50)) scores = b_.cast(with_rank(scores, 4), compute_type(q->dtype));
  if (chance(70)) scores = b_.map(pick({Function::Mul, Function::Div}), {scores, number(pick({0.75, 2.0}), scores)});
  while (chance(40)) scores = b_.add(scores, partner(scores->dtype, scores->shape));
  if (chance(30)) {
    // Not minus infinity: for a query that sees no key, the reference would give NaN where attention gives zeros.
    const double hidden = scores->dtype == DType::Float16 ? -65504 : -1e9;
    scores = b_.where(partner(DType::Bool, scores->shape), scores, number(pick({hidden, hidden, -2.0}), scores));
  }
  Value weights = b_.cast(values_.emplace_back(b_.softmax(scores, chance(90) ? -1 : -2)), q->dtype);
  Value mixed = b_.matmul(with_rank(weights, rank), with_rank(v, rank));
  return b_.reshape(mixed, {q->dim(0), q->dim(1), q->dim(2), v->dim(3)});
}

Value Generator::attention(Value x) {
  const DType dtype = floating(x)->dtype;
  const bool decodes = chance(40);
  const auto length = [&] {
    return is_large_    ? pick<Size>({128, 197, 300, 520})
           : chance(50) ? small_size()
                        : pick<Size>({16, 33, 64, 65, 130, 200});
  };
  const auto head_size = [&] {
    return chance(4) ? pick({256, 320, 512}) : pick({4, 8, 16, 24, 32, 40, 64, 64, 80, 128});
  };
  const int groups = between(1, 2);
  const Shape queries = {decodes && chance(8) ? 70 : pick<Size>({1, 1, 2, symbols_.empty() ? 1 : symbols_[1]}),
                         groups * pick({1, 1, 2, 3}), decodes ? 1 : length(), head_size()};
  const Shape keys = {queries[0], groups, chance(30) ? queries[2] : length(), queries[3]};
  const Shape values = {keys[0], groups, keys[2], chance(85) ? keys[3] : head_size()};

  Value position = decodes && keys[2].min() > 0 && chance(60) ? indices({1}, keys[2]) : nullptr;
  const auto cached = [&](const Shape& shape) {
    if (position == nullptr) return heads(dtype, shape);
    Value cache = source(dtype, shape, {}, 0);
    Value appended = b_.scatter(cache, 2, {position}, heads(dtype, {shape[0], groups, 1, shape[3]}), OutOfRange::Error);
    if (chance(90)) update(cache, appended);
    return values_.emplace_back(appended);
  };
  Value q = heads(dtype, queries);
  Value k = cached(keys);
  Value v = keys == values && chance(10) ? k : cached(values);
  Value mask = position != nullptr && chance(50)
                   ? b_.map(Function::LessEqual, {b_.iota(keys[2]), b_.cast(position, DType::Int64)})
                   : attention_mask(dtype, {queries[0], queries[1], queries[2], keys[2]});
  const double scale = pick({0.125, 0.3, 0.3, 0.3, 0.5, -0.25});
  Value y = queries[1] == groups && chance(40) ? spelled_out_attention(q, k, v)
                                               : b_.attention(q, k, v, mask, scale, !decodes && chance(30));
  attends_ |= y->is<op::Attention>();
  values_.push_back(y);
  return chance(40) ? y : b_.reshape(b_.swap_axes(y, 1, 2), {queries[0], queries[2], queries[1] * values[3]});
}

}  // namespace tensorweld
