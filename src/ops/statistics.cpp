#include "ops/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "ops/formula.h"
#include "ops/loops.h"
#include "ops/movement.h"

namespace tensorweld::ops {
namespace {

/// The longest axis on which every pair of elements may be visited.
constexpr int64_t kLongestPairwiseAxis = 4096;
/// Longer axes are cut into blocks of this length where they can be.
constexpr int64_t kBlock = 64;

Size count_along(Value x, const std::vector<int>& axes) {
  Size count = 1;
  for (const int axis : axes) count *= x->dim(axis_index(axis, x->rank()));
  return count;
}

Function combining(Reduction reduction) {
  switch (reduction) {
    case Reduction::Sum: return Function::Add;
    case Reduction::Product: return Function::Mul;
    case Reduction::Min: return Function::Min;
    default: return Function::Max;
  }
}

/// The running reduction along the last axis.
Value scan_rows(Builder& b, Reduction reduction, Value x) {
  const int last = x->rank() - 1;
  const Size& length = x->dim(last);
  Value identity = b.identity(reduction, x->dtype);
  if (length.typical() <= 2 * kBlock) {
    const Shape square{length, length};
    Value later = Formula(b, positions(b, square, 1)).above(positions(b, square, 0));
    return b.reshape(b.reduce(reduction, b.where(later, identity, insert_axis(b, x, last)), {last + 1}), x->shape);
  }
  const Size blocks = ceil_div(length, kBlock);
  Value padded = b.pad(x, identity, last, 0, blocks * kBlock - length);
  Value within = scan_rows(b, reduction, reshape_axes(b, padded, last, last + 1, {blocks, kBlock}));
  Value totals = scan_rows(b, reduction, remove_axes(b, b.slice(within, -1, kBlock - 1, 1), {-1}));
  Value carried = insert_axis(b, pad_constant(b, totals, identity, last, 1, -1), -1);
  return b.slice(b.reshape(b.map(combining(reduction), {carried, within}), padded->shape), last, 0, length);
}

/// `sorted_indices` along the last axis, by comparing every pair.
Value sort_rows(Builder& b, Value rows, bool descending, const Size& count) {
  const Size& length = rows->dim(-1);
  if (length.typical() > kLongestPairwiseAxis) {
    throw UserError("expected at most {} elements to sort, got {}", kLongestPairwiseAxis, length);
  }
  // An element's place is the number of elements that come before it.
  const Formula self(b, insert_axis(b, rows, -1));
  const Formula other(b, insert_axis(b, rows, -2));
  const Formula& lower = descending ? self : other;
  const Formula& upper = descending ? other : self;
  Formula precedes = lower.below(upper);
  Formula tied = self.equals(other);
  if (is_float(rows->dtype)) {
    precedes = precedes | (upper.is_nan() & ~lower.is_nan());
    tied = tied | (self.is_nan() & other.is_nan());
  }
  const Shape square{length, length};
  precedes = precedes | (tied & Formula(b, positions(b, square, 1)).below(positions(b, square, 0)));
  const Formula place(b, b.reduce(Reduction::Sum, precedes.to(DType::Int64), {-1}));
  Value candidates = Formula(b, positions(b, square, 0)).where(place.equals(b.iota(count)), 0);
  return remove_axes(b, b.reduce(Reduction::Max, candidates, {-2}), {-2});
}

/// As `sort_rows`, but the first few of a long row are sought among the first few of each of its blocks.
Value select_from_rows(Builder& b, Value rows, bool descending, const Size& count) {
  const int last = rows->rank() - 1;
  const Size& length = rows->dim(last);
  const int64_t block = std::max<int64_t>(kBlock, 4 * std::min(count.max(), length.typical()));
  if (length.typical() <= 2 * block || !count.is_constant()) return sort_rows(b, rows, descending, count);
  const Size blocks = ceil_div(length, block);
  Value worst = is_float(rows->dtype) && !descending
                    ? b.scalar(std::numeric_limits<double>::quiet_NaN(), rows->dtype)
                    : b.identity(descending ? Reduction::Max : Reduction::Min, rows->dtype);
  Value padded = b.pad(rows, worst, last, 0, blocks * block - length);
  Value within = sort_rows(b, reshape_axes(b, padded, last, last + 1, {blocks, block}), descending, count);
  const Formula starts = Formula(b, positions(b, within->shape, last)) * size_as(b, block, DType::Int64);
  Value candidates = reshape_axes(b, starts + within, last, last + 2, {blocks * count});
  Value winners =
      select_from_rows(b, gather_elements(b, padded, last, candidates, OutOfRange::Clamp), descending, count);
  return gather_elements(b, candidates, last, winners, OutOfRange::Clamp);
}

}  // namespace

Value reduce(Builder& b, Reduction reduction, Value x, const std::vector<int>& axes) {
  return axes.empty() ? x : b.reduce(reduction, x, axes);
}

Value mean(Builder& b, Value x, const std::vector<int>& axes) {
  Value total = reduce(b, Reduction::Sum, Formula(b, x).widened(), axes);
  return b.cast(b.div(total, size_as(b, count_along(x, axes), total->dtype)), x->dtype);
}

Value variance(Builder& b, Value x, const std::vector<int>& axes, double correction) {
  const Formula wide = Formula(b, x).widened();
  const Formula deviation = wide - mean(b, wide, axes);
  if (correction == 0) return mean(b, deviation * deviation, axes);
  const Formula count(b, size_as(b, count_along(x, axes), wide->dtype));
  return b.div(reduce(b, Reduction::Sum, deviation * deviation, axes), (count - correction).at_least(0));
}

Value vector_norm(Builder& b, Value x, const std::vector<int>& axes, double order) {
  const Formula wide = Formula(b, x).widened();
  const auto sum = [&](Value terms) { return Formula(b, reduce(b, Reduction::Sum, terms, axes)); };
  if (order == 2) return sum(wide * wide).apply(Function::Sqrt).to(x->dtype);
  if (order == 0) return sum(wide.apply(Function::NotEqual, 0).to(wide->dtype)).to(x->dtype);
  const Formula magnitude = wide.apply(Function::Abs);
  if (order == 1) return sum(magnitude).to(x->dtype);
  if (std::isinf(order)) {
    return b.cast(reduce(b, order > 0 ? Reduction::Max : Reduction::Min, magnitude, axes), x->dtype);
  }
  return sum(magnitude.apply(Function::Pow, order)).apply(Function::Pow, 1 / order).to(x->dtype);
}

Value log_sum_exp(Builder& b, Value x, const std::vector<int>& axes) {
  const Formula wide = Formula(b, x).widened();
  const Formula peak(b, reduce(b, Reduction::Max, wide, axes));
  const Formula shift = peak.where(peak.apply(Function::Abs).below(std::numeric_limits<double>::infinity()), 0);
  const Formula total(b, reduce(b, Reduction::Sum, (wide - shift).apply(Function::Exp), axes));
  return (total.apply(Function::Log) + shift).to(x->dtype);
}

Value arg_extreme(Builder& b, Reduction reduction, Value x, int axis) {
  // A cast fixes the rounding, which the comparison with the extreme relies on.
  const Formula wide = Formula(b, x).widened();
  Formula found = wide.equals(b.reduce(reduction, wide, {axis}));
  if (is_float(x->dtype)) found = found | wide.is_nan();
  Value last = size_as(b, x->dim(axis) - 1, DType::Int64);
  return b.reduce(Reduction::Min, b.where(found, positions(b, x->shape, axis), last), {axis});
}

Value count_below(Builder& b, Value bounds, Value values, bool or_equal) {
  const Formula value(b, insert_axis(b, values, -1));
  Value bound = bounds->rank() > 1 ? insert_axis(b, bounds, -2) : bounds;
  // Counting what is not above lets NaN pass every bound.
  const Formula above = value.apply(or_equal ? Function::Less : Function::LessEqual, bound);
  return remove_axes(b, b.reduce(Reduction::Sum, (~above).to(DType::Int64), {-1}), {-1});
}

Value distances(Builder& b, Value left, Value right, double order) {
  const Formula differences =
      Formula(b, insert_axis(b, left, -2)).widened() - Formula(b, insert_axis(b, right, -3)).widened();
  return b.cast(remove_axes(b, vector_norm(b, differences, {-1}, order), {-1}), left->dtype);
}

Value cumulative(Builder& b, Reduction reduction, Value x, int axis) {
  Value rows = move_axis(b, Formula(b, x).widened(), axis, -1);
  return b.cast(move_axis(b, scan_rows(b, reduction, rows), -1, axis), x->dtype);
}

Value log_cumulative_sum_exp(Builder& b, Value x, int axis) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  // No one shift suits all prefixes, so each round doubles how far back every element reaches.
  Size rounds;
  for (int64_t reach = 1; reach < std::min(x->dim(axis).max(), int64_t{1} << 40); reach *= 2) {
    rounds += is_less(reach, x->dim(axis));
  }
  if (rounds == 0) return x;
  const auto extend = [&](Value round, const std::vector<Value>& carried) {
    const Formula index = Formula(b, b.iota(x->dim(axis))) - b.map(Function::Pow, {b.size_value(2), round});
    const Formula earlier = Formula(b, b.gather(carried[0], axis, {index}, OutOfRange::Clamp))
                                .where(along_axis(b, index.above(-1), axis, x->rank()), -kInfinity);
    const Formula high = earlier.at_least(carried[0]), low = earlier.at_most(carried[0]);
    const Formula sum = high + (low - high).apply(Function::Exp).apply(Function::Log1p);
    return Builder::Iteration{nullptr, {sum.where(high.apply(Function::Abs).below(kInfinity), high)}};
  };
  return b.cast(repeat(b, rounds, {Formula(b, x).widened()}, extend)[0], x->dtype);
}

Value sorted_indices(Builder& b, Value x, int axis, bool descending, const Size& count) {
  return move_axis(b, select_from_rows(b, move_axis(b, x, axis, -1), descending, count), -1, axis);
}

}  // namespace tensorweld::ops
