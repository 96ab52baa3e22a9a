// The builder's windows, contractions and composites.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "ops/builder.h"
#include "ops/checks.h"

namespace tensorweld {
namespace {

/// [N, positions...] for a window that slides over x.
Shape window_positions(std::string_view operation, Value x, const Window& window) {
  const size_t axes = window.size.size();
  if (x->shape.size() != axes + 2) {
    throw UserError("{}: expected a batch, {} spatial axes and channels, got shape {}", operation, axes,
                    to_string(x->shape));
  }
  if (window.stride.size() != axes || window.dilation.size() != axes || window.pad_before.size() != axes ||
      window.pad_after.size() != axes) {
    throw UserError("{}: expected {} entries each, got stride {}, dilation {} and padding {} and {}", operation, axes,
                    window.stride, window.dilation, to_string(window.pad_before), to_string(window.pad_after));
  }
  Shape shape = {x->dim(0)};
  for (size_t i = 0; i < axes; ++i) {
    if (window.size[i] < 1 || window.stride[i] < 1 || window.dilation[i] < 1) {
      throw UserError("{}: expected a positive window, stride and dilation, got {}, {} and {}", operation, window.size,
                      window.stride, window.dilation);
    }
    const Size padded = x->shape[i + 1] + window.pad_before[i] + window.pad_after[i];
    const int64_t span = (window.size[i] - 1) * window.dilation[i] + 1;
    if (padded.max() < span) {
      throw UserError("{}: expected a window that fits the padded size {} of spatial axis {}, got one that spans {}",
                      operation, padded, i, span);
    }
    shape.push_back(floor_div(padded - span, window.stride[i]) + 1);
  }
  return shape;
}

Shape batch_of(Value matrices) { return {matrices->shape.begin(), matrices->shape.end() - 2}; }

Shape append(Shape shape, const Shape& tail) {
  shape.insert(shape.end(), tail.begin(), tail.end());
  return shape;
}

}  // namespace

Value Builder::unfold(Value x, Value fill, const Window& window) {
  require_same_dtype("unfold", x, fill);
  if (fill->rank() != 0) throw UserError("unfold: expected a fill of rank 0, got shape {}", to_string(fill->shape));
  Shape shape = append(window_positions("unfold", x, window), Shape(window.size.begin(), window.size.end()));
  shape.push_back(x->dim(-1));
  return emit(op::Unfold{window}, {x, fill}, x->dtype, std::move(shape));
}

Value Builder::reduce(Reduction reduction, Value x, std::vector<int> axes) {
  for (int& axis : axes) axis = checked_axis("reduce", axis, x->rank());
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) throw UserError("reduce: expected distinct axes, got {}", axes);
  if (axes.empty()) return x;
  Shape shape = x->shape;
  for (int axis : axes) shape[axis] = 1;
  return emit(op::Reduce{reduction, std::move(axes)}, {x}, x->dtype, std::move(shape));
}

Value Builder::matmul(Value a, Value b, bool widened, bool tf32) {
  if (a->rank() < 2 || b->rank() < 2 || a->dim(-1) != b->dim(-2)) {
    throw UserError("matmul: expected [..., M, K] and [..., K, N], got {} and {}", to_string(a->shape),
                    to_string(b->shape));
  }
  require_same_dtype("matmul", a, b);
  const Shape batch = broadcast_shapes("matmul", batch_of(a), batch_of(b));
  a = broadcast(a, append(batch, {a->dim(-2), a->dim(-1)}));
  if (b->rank() > 2) b = broadcast(b, append(batch, {b->dim(-2), b->dim(-1)}));
  return emit(op::MatMul{tf32}, {a, b}, widened ? sum_type(a->dtype) : a->dtype,
              append(batch, {a->dim(-2), b->dim(-1)}));
}

Value Builder::matmul_like(Value product, Value a, Value b) {
  const bool tf32 = product->is<op::MatMul>() ? product->as<op::MatMul>()->tf32 : product->as<op::Convolution>()->tf32;
  return matmul(a, b, product->dtype != a->dtype, tf32);
}

Value Builder::convolution(Value x, Value filter, const Window& window, int64_t groups, bool widened) {
  require_same_dtype("convolution", x, filter);
  Shape shape = window_positions("convolution", x, window);
  if (filter->rank() != x->rank() || !std::equal(window.size.begin(), window.size.end(), filter->shape.begin() + 1)) {
    throw UserError("convolution: expected a filter [outputs, {}, channels], got {}", fmt::join(window.size, ", "),
                    to_string(filter->shape));
  }
  if (groups < 1 || filter->dim(-1) * groups != x->dim(-1)) {
    throw UserError("convolution: expected {} input channels for {} groups of {}, got {}", filter->dim(-1) * groups,
                    groups, filter->dim(-1), x->dim(-1));
  }
  if (!filter->dim(0).is_multiple_of(groups)) {
    throw UserError("convolution: expected output channels that divide into {} groups, got {}", groups, filter->dim(0));
  }
  shape.push_back(filter->dim(0));
  return emit(op::Convolution{window, groups}, {x, filter}, widened ? sum_type(x->dtype) : x->dtype, std::move(shape));
}

Value Builder::window_reduce(Reduction reduction, Value x, const Window& window) {
  Shape shape = window_positions("pooling", x, window);
  shape.push_back(x->dim(-1));
  return emit(op::WindowReduce{reduction, window}, {x}, x->dtype, std::move(shape));
}

Value Builder::softmax(Value x, int axis) {
  require_float("softmax", x);
  return emit(op::Softmax{checked_axis("softmax", axis, x->rank())}, {x}, x->dtype, x->shape);
}

Value Builder::normalize(Value x, Value scale, Value bias, double epsilon, bool centred) {
  require_float("normalize", x);
  require_rank_at_least("normalize", x, 1);
  const Shape channels = {x->dim(-1)};
  const auto per_channel = [&](std::string_view role, Value given, double absent) {
    if (given == nullptr) return full(channels, absent, compute_type(x->dtype));
    require_float("normalize", given);
    if (given->shape != channels) {
      throw UserError("normalize: expected a {} of shape {}, got {}", role, to_string(channels),
                      to_string(given->shape));
    }
    return cast(given, compute_type(x->dtype));
  };
  return emit(op::Normalize{epsilon, centred}, {x, per_channel("scale", scale, 1), per_channel("bias", bias, 0)},
              x->dtype, x->shape);
}

Value Builder::moments(Value x, double epsilon, bool centred) {
  require_float("moments", x);
  require_rank_at_least("moments", x, 1);
  Shape shape = x->shape;
  shape.back() = 2;
  return emit(op::Moments{epsilon, centred}, {x}, compute_type(x->dtype), std::move(shape));
}

Value Builder::attention(Value q, Value k, Value v, Value mask, double scale, bool causal) {
  std::vector<Value> operands = {q, k, v};
  require_float("attention", q);
  require_same_dtype("attention", operands);
  if (q->rank() != 4 || k->rank() != 4 || v->rank() != 4 || q->dim(0) != k->dim(0) || q->dim(3) != k->dim(3) ||
      batch_of(k) != batch_of(v) || k->dim(2) != v->dim(2)) {
    throw UserError("attention: expected [B, H, L, D], [B, G, S, D] and [B, G, S, E], got {}, {} and {}",
                    to_string(q->shape), to_string(k->shape), to_string(v->shape));
  }
  if (q->dim(1) != k->dim(1) && (k->dim(1) == 0 || !exact_div(q->dim(1), k->dim(1)))) {
    throw UserError("attention: expected a multiple of the {} key heads, got {} query heads", k->dim(1), q->dim(1));
  }
  if (mask != nullptr) {
    if (is_integer(mask->dtype)) throw UserError("attention: expected a bool or float mask, got {}", mask->dtype);
    operands.push_back(broadcast(mask, {q->dim(0), q->dim(1), q->dim(2), k->dim(2)}));
  }
  return emit(op::Attention{scale, causal}, std::move(operands), q->dtype,
              {q->dim(0), q->dim(1), q->dim(2), v->dim(3)});
}

Value Builder::scan(Reduction reduction, Value x, int axis) {
  axis = checked_axis("scan", axis, x->rank());
  if (x->dtype == DType::Bool && (reduction == Reduction::Sum || reduction == Reduction::Product)) {
    throw UserError("scan: expected an integer or floating-point dtype, got bool");
  }
  return x->dim(axis).max() <= 1 ? x : emit(op::Scan{reduction, axis}, {x}, x->dtype, x->shape);
}

Value Builder::sort(Value x, int axis, bool descending, const Size& count) {
  axis = checked_axis("sort", axis, x->rank());
  if (count.max() < 0 || (count - x->dim(axis)).min() > 0) {
    throw UserError("sort: expected to take 0 to {} elements, got {}", x->dim(axis), count);
  }
  Shape shape = x->shape;
  shape[axis] = count;
  return emit(op::Sort{axis, descending}, {x}, DType::Int64, std::move(shape));
}

Value Builder::suppress(Value boxes, Value labels, Value threshold, const Size& most) {
  if (boxes->rank() != 3 || boxes->dim(2) != 4 || !is_integer(labels->dtype) || threshold->elements() != 1) {
    throw UserError("suppress: expected boxes [R, N, 4], integer labels and one threshold, got {}, {} and {}",
                    to_string(boxes->shape), labels->dtype, to_string(threshold->shape));
  }
  return emit(op::Suppress{},
              {cast(boxes, DType::Float32), broadcast(cast(labels, DType::Int32), {boxes->dim(0), boxes->dim(1)}),
               cast(reshape(threshold, {}), DType::Float32)},
              DType::Int64, {boxes->dim(0), most});
}

}  // namespace tensorweld
