#include "ops/algebra.h"

#include <algorithm>
#include <map>
#include <numbers>

#include "base/error.h"
#include "ops/formula.h"
#include "ops/loops.h"
#include "ops/movement.h"
#include "ops/statistics.h"

namespace tensorweld::ops {
namespace {

/// A letter for each axis. The axes of an ellipsis have negative numbers, which count from its end.
using Labels = std::vector<int>;

/// `rank` is absent for the result, whose ellipsis has `broadcast` axes.
Labels parse_term(std::string_view term, std::optional<int> rank, int broadcast) {
  const size_t dots = term.find("...");
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      const int count = rank ? *rank - static_cast<int>(term.size() - 3) : broadcast;
      for (const int label : axis_range(-count, 0)) labels.push_back(label);
      i += 2;
    } else if ((term[i] >= 'a' && term[i] <= 'z') || (term[i] >= 'A' && term[i] <= 'Z')) {
      labels.push_back(term[i]);
    } else {
      throw UserError("einsum: expected letters and at most one ellipsis, got '{}'", term);
    }
  }
  if (rank && std::ssize(labels) != *rank) throw UserError("einsum: '{}' does not fit {} axes", term, *rank);
  return labels;
}

/// `x`, with an axis for each of `all`: its own, the diagonal of several, or a new one of size 1.
Value laid_out(Builder& b, Value x, const Labels& own, const Labels& all) {
  std::vector<int> order;
  std::vector<int64_t> counts;
  for (const int label : all) {
    counts.push_back(std::ranges::count(own, label));
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (own[axis] == label) order.push_back(axis);
    }
  }
  x = b.transpose(x, order);
  for (int axis = 0; axis < std::ssize(all); ++axis) {
    if (counts[axis] == 0) x = insert_axis(b, x, axis);
    if (counts[axis] > 1) x = b.gather(x, axis, std::vector(counts[axis], b.iota(x->dim(axis))), OutOfRange::Error);
  }
  return x;
}

/// The product of tensors of one rank, summed over the axes that `is_summed` marks.
Value contract(Builder& b, Value left, Value right, const std::vector<bool>& is_summed) {
  std::vector<int> batch, rows, columns, depth;
  for (int axis = 0; axis < left->rank(); ++axis) {
    const bool in_left = left->dim(axis) != 1, in_right = right->dim(axis) != 1;
    if (is_summed[axis] && in_left != in_right) {
      Value& only = in_left ? left : right;
      only = b.reduce(Reduction::Sum, only, {axis});
    }
    (is_summed[axis] ? depth : in_left && in_right ? batch : in_right ? columns : rows).push_back(axis);
  }
  const auto joined = [](std::initializer_list<std::vector<int>> groups) {
    std::vector<int> all;
    for (const std::vector<int>& group : groups) all.insert(all.end(), group.begin(), group.end());
    return all;
  };
  const auto sizes = [](Value x, const std::vector<int>& axes) {
    Shape shape;
    for (const int axis : axes) shape.push_back(x->dim(axis));
    return shape;
  };
  const auto matrices = [&](Value x, const std::vector<int>& first, const std::vector<int>& second,
                            const std::vector<int>& absent) {
    Shape shape = sizes(x, batch);
    shape.insert(shape.end(), {element_count(sizes(x, first)), element_count(sizes(x, second))});
    return b.reshape(b.transpose(x, joined({batch, first, second, absent})), shape);
  };
  Value product = b.matmul(matrices(left, rows, depth, columns), matrices(right, depth, columns, rows));
  Shape shape = sizes(left, joined({batch, rows}));
  for (const Size& size : sizes(right, columns)) shape.push_back(size);
  shape.resize(left->rank(), 1);
  return b.transpose(b.reshape(product, shape), inverse_order(joined({batch, rows, columns, depth})));
}

}  // namespace

Value einsum(Builder& b, std::string_view equation, std::vector<Value> operands, const Align& align) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view rest = std::string_view(text).substr(0, arrow);
  if (std::ranges::count(rest, ',') + 1 != std::ssize(operands)) {
    throw UserError("einsum: '{}' does not fit {} operands", equation, operands.size());
  }
  std::vector<Labels> terms;
  std::map<int, int> uses;
  for (Value operand : operands) {
    const size_t end = std::min(rest.find(','), rest.size());
    for (const int label : terms.emplace_back(parse_term(rest.substr(0, end), operand->rank(), 0))) ++uses[label];
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  Labels all;
  if (arrow != std::string::npos) {
    all = parse_term(text.substr(arrow + 2), std::nullopt, uses.empty() ? 0 : std::max(-uses.begin()->first, 0));
  }
  for (const auto& [label, count] : uses) {
    if (arrow == std::string::npos && (label < 0 || count == 1)) all.push_back(label);
  }
  const int kept = static_cast<int>(all.size());
  for (const auto& [label, count] : uses) {
    if (std::ranges::find(all, label) == all.end()) all.push_back(label);
  }
  if (all.size() != uses.size())
    throw UserError("einsum: the result of '{}' repeats a letter or has a new one", equation);

  for (size_t i = 0; i < operands.size(); ++i) operands[i] = laid_out(b, operands[i], terms[i], all);
  operands = align(operands);
  Value result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    std::vector<bool> is_summed(all.size());
    for (int axis = kept; axis < std::ssize(all); ++axis) {
      is_summed[axis] =
          std::ranges::all_of(std::span(operands).subspan(i + 1), [&](Value x) { return x->dim(axis) == 1; });
    }
    result = contract(b, result, operands[i], is_summed);
  }
  const std::vector<int> summed = axis_range(kept, result->rank());
  return remove_axes(b, reduce(b, Reduction::Sum, result, summed), summed);
}

Value determinant(Builder& b, Value x) {
  const Size& order = x->dim(-1);
  if (x->dim(-2) != order) throw UserError("expected square matrices, got {}", to_string(x->shape));
  Shape one = x->shape;
  one.end()[-1] = one.end()[-2] = 1;
  Value wide = Formula(b, x).widened();
  const auto eliminate = [&](Value step, const std::vector<Value>& carried) {
    const auto at_step = [&](Value matrices, int axis) {
      return Formula(b, insert_axis(b, element_at(b, matrices, axis, step), axis));
    };
    const Formula row(b, positions(b, x->shape, -2));
    const Formula best(b, arg_extreme(b, Reduction::Max,
                                      at_step(carried[0], -1).apply(Function::Abs).where(~row.below(step), -1), -2));
    Value pivot_row =
        gather_elements(b, carried[0], -2, b.broadcast(best, at_step(carried[0], -2)->shape), OutOfRange::Clamp);
    const Formula pivot = at_step(pivot_row, -1), rest = at_step(carried[0], -2).where(row.equals(best), carried[0]);
    return Builder::Iteration{nullptr,
                              {rest - (at_step(rest, -1) / pivot).where(~pivot.equals(0), 0) * pivot_row,
                               pivot.where(best.equals(step), -pivot) * carried[1]}};
  };
  Value product = repeat(b, order, {wide, b.full(one, 1.0, wide->dtype)}, eliminate)[1];
  return b.cast(remove_axes(b, product, {-1, -2}), x->dtype);
}

Value fourier_transform(Builder& b, Value x, const Size& length, bool inverse, bool one_sided) {
  constexpr int64_t kLongest = 8192;
  if (length.min() > kLongest) throw UserError("expected a transform of at most {} points, got {}", kLongest, length);
  const Size& parts = x->dim(-1);
  const Size half = floor_div(length, 2) + 1;
  if (parts != 1 && parts != 2) throw UserError("expected a last axis of 1 or 2, got {}", to_string(x->shape));
  const bool is_real = inverse && one_sided;
  const Size points = min(x->dim(-2), is_real ? half : length);
  const Shape table = {points, parts, one_sided && !inverse ? half : length, is_real ? 1 : 2};
  const auto index = [&](int axis) { return Formula(b, positions(b, table, axis)); };
  const Formula period(b, b.size_value(length));
  // In quarters of a step, so that the real and imaginary parts are the same cosine, and its zeros are exact.
  const Formula quarters =
      (index(0) * index(2) * (inverse ? 4 : -4) + (index(1) - index(3)) * period).apply(Function::FloorMod, period * 4);
  Formula weights =
      (quarters.to(DType::Float64) * (std::numbers::pi / 2) / period.to(DType::Float64)).apply(Function::Cos);
  weights = weights.where(~quarters.apply(Function::Rem, period * 2).equals(period), 0);
  if (is_real) weights = weights.where(index(0).equals(0) | (index(0) * 2).equals(period), weights * 2);
  if (inverse) weights = weights / period.to(DType::Float64);
  const int last = x->rank() - 2;
  Value rows = reshape_axes(b, b.cast(b.slice(x, -2, 0, points), DType::Float64), last, last + 2, {1, points * parts});
  Value product = b.matmul(rows, b.reshape(weights, {points * parts, table[2] * table[3]}));
  return b.cast(reshape_axes(b, product, last, last + 2, {table[2], table[3]}), x->dtype);
}

}  // namespace tensorweld::ops
