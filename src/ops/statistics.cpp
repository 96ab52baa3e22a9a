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

Size count_along(Value x, const std::vector<int>& axes) {
  Size count = 1;
  for (const int axis : axes) count *= x->dim(axis_index(axis, x->rank()));
  return count;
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

}  // namespace tensorweld::ops
