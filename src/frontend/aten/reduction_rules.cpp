// Operators that summarise or order the elements along axes.
#include "base/error.h"
#include "frontend/aten/rules.h"
#include "ops/activations.h"
#include "ops/movement.h"
#include "ops/statistics.h"

namespace tensorweld::aten {
namespace {

/// Naming no axis means all of them.
std::vector<int> reduced_axes(Call& c) {
  const std::vector<int> axes = c.axes("dim");
  return axes.empty() ? ops::axis_range(0, c.self()->rank()) : axes;
}

/// Gives a reduced tensor the result's dtype, and drops its reduced axes unless the result keeps them.
Value finish(Call& c, Value reduced, size_t result = 0) {
  return c.b.reshape(c.b.cast(reduced, c.dtype(result)), c.shape(result));
}

/// The first argument in `dtype`, flattened if it has no axis or the operator names none.
Value lines(Call& c, DType dtype) {
  Value x = c.operand(0, dtype);
  return c.has("dim") && x->rank() > 0 ? x : c.b.reshape(x, {x->elements()});
}

int line_axis(Call& c) { return c.has("dim") ? c.axis("dim") : 0; }

template <Reduction kReduction>
Value reduce(Call& c) {
  return finish(c, ops::reduce(c.b, c.accumulation(kReduction), c.operand(0, c.dtype()), reduced_axes(c)));
}

template <Reduction kReduction>
Value quantify(Call& c) {
  // Here an empty list of axes means none.
  return finish(
      c, ops::reduce(c.b, kReduction, c.operand(0, DType::Bool), c.has("dim") ? c.axes("dim") : reduced_axes(c)));
}

Value mean(Call& c) { return finish(c, ops::mean(c.b, c.operand(0, c.dtype()), reduced_axes(c))); }

template <bool kRoot>
Value spread(Call& c) {
  double correction = c.has("correction") ? c.number("correction") : 1;
  if (c.has("unbiased")) correction = c.number("unbiased");
  Value variance = ops::variance(c.b, c.self(), reduced_axes(c), correction);
  return finish(c, kRoot ? c.b.map(Function::Sqrt, {variance}) : variance);
}

Value norm(Call& c) {
  return finish(c, ops::vector_norm(c.b, c.operand(0, c.dtype()), reduced_axes(c), c.has(1) ? c.number(1) : 2));
}

template <Reduction kReduction>
Value arg_extreme(Call& c) {
  return finish(c, ops::arg_extreme(c.b, kReduction, lines(c, c.self()->dtype), line_axis(c)), c.result_count() - 1);
}

template <Reduction kReduction>
Values extreme_and_index(Call& c) {
  return {reduce<kReduction>(c), arg_extreme<kReduction>(c)};
}

template <Reduction kReduction>
Value cumulative(Call& c) {
  return finish(c, c.b.scan(kReduction, lines(c, c.dtype()), line_axis(c)));
}

/// The values and indices of a sort, cut to the result's length.
Values sorted(Call& c, bool descending) {
  Value x = lines(c, c.self()->dtype);
  const int axis = line_axis(c);
  const Size count = c.shape().empty() ? 1 : c.shape()[axis];
  Value indices =
      count == 1 && descending ? ops::arg_extreme(c.b, Reduction::Max, x, axis) : c.b.sort(x, axis, descending, count);
  return {c.b.reshape(ops::gather_elements(c.b, x, axis, indices, OutOfRange::Clamp), c.shape()),
          c.b.reshape(indices, c.shape())};
}

Value insertion_points(Call& c, Call::Key bounds) {
  const DType dtype = c.promoted({bounds, "self"});
  const bool right = c.flag("right") || c.text("side") == "right";
  return finish(c, ops::count_below(c.b, c.operand(bounds, dtype), c.operand("self", dtype), right));
}

Value histogram(Call& c) {
  if (c.number("min") > c.number("max"))
    throw UserError("expected min below max, got {} and {}", c.number("min"), c.number("max"));
  const auto bins = static_cast<double>(c.integer("bins"));
  const ops::Formula x(c.b, lines(c, c.dtype() == DType::Float64 ? DType::Float64 : DType::Float32));
  ops::Formula low = c.formula("min", x->dtype);
  ops::Formula high = c.formula("max", x->dtype);
  if (c.number("min") == c.number("max")) {
    // Then the data give the range, which grows by one on each side if it is empty.
    low = {c.b, c.b.reduce(Reduction::Min, x, {0})};
    high = {c.b, c.b.reduce(Reduction::Max, x, {0})};
    const ops::Formula margin = low.equals(high).to(x->dtype);
    low = low - margin;
    high = high + margin;
  }
  // PyTorch finds the bin in the input's own dtype.
  const auto rounded = [&](const ops::Formula& value) {
    return is_narrow_float(c.dtype()) ? value.to(c.dtype()).widened() : value;
  };
  low = rounded(low);
  high = rounded(high);
  const ops::Formula inside = ~(x.below(low) | x.above(high) | x.is_nan());
  const ops::Formula bin =
      rounded(rounded(rounded(x - low) * bins) / rounded(high - low)).where(inside, 0).to(DType::Int64);
  return finish(c, c.b.scatter(c.b.full(c.shape(), false, DType::Int64), 0, {bin}, inside.to(DType::Int64),
                               OutOfRange::Clamp, Reduction::Sum));
}

/// The distances above the diagonal, row by row.
Value pairwise_distances(Call& c) {
  const Size count = c.self()->dim(0);
  const ops::Formula row(c.b, c.b.iota(count));
  Value starts = row * ops::size_as(c.b, count, DType::Int64) - row * (row + 1) / 2;
  const ops::Formula pair(c.b, c.b.iota(c.shape()[0]));
  const ops::Formula first = ops::Formula(c.b, ops::count_below(c.b, starts, pair, true)) - 1;
  const ops::Formula second = pair - c.b.gather(starts, 0, {first}, OutOfRange::Clamp) + first + 1;
  return c.b.gather(ops::distances(c.b, c.self(), c.self(), c.number("p")), 0, {first, second}, OutOfRange::Clamp);
}

constexpr Rule kReductionRules[] = {
    {"sum sum.dim_IntList", reduce<Reduction::Sum>},
    {"prod prod.dim_int", reduce<Reduction::Product>},
    {"amax max", reduce<Reduction::Max>},
    {"amin min", reduce<Reduction::Min>},
    {"any any.dim any.dims", quantify<Reduction::Max>},
    {"all all.dim all.dims", quantify<Reduction::Min>},
    {"mean mean.dim", mean},
    {"var var.dim var.correction", spread<false>},
    {"std std.dim std.correction", spread<true>},
    {"var_mean var_mean.dim var_mean.correction",
     [](Call& c) {
       return Values{spread<false>(c), mean(c)};
     }},
    {"std_mean std_mean.dim std_mean.correction",
     [](Call& c) {
       return Values{spread<true>(c), mean(c)};
     }},
    {"linalg_vector_norm norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype", norm},
    {"cdist _cdist_forward", [](Call& c) { return ops::distances(c.b, c.self(), c.tensor(1), c.number("p")); }},
    {"pdist _pdist_forward", pairwise_distances},
    {"histc", histogram},
    {"bucketize.Tensor bucketize.Scalar", [](Call& c) { return insertion_points(c, "boundaries"); }},
    // The order of the bounds makes no difference to a count, so `sorter` is not needed.
    {"searchsorted.Tensor searchsorted.Scalar", [](Call& c) { return insertion_points(c, "sorted_sequence"); }},
    {"argmax", arg_extreme<Reduction::Max>},
    {"argmin", arg_extreme<Reduction::Min>},
    {"max.dim", extreme_and_index<Reduction::Max>},
    {"min.dim", extreme_and_index<Reduction::Min>},
    {"cumsum", cumulative<Reduction::Sum>},
    {"cumprod", cumulative<Reduction::Product>},
    {"sort sort.stable", [](Call& c) { return sorted(c, c.flag("descending")); }},
    {"argsort argsort.stable", [](Call& c) { return sorted(c, c.flag("descending"))[1]; }},
    {"topk", [](Call& c) { return sorted(c, c.flag("largest")); }},
    {"softmax.int _softmax", [](Call& c) { return finish(c, c.b.softmax(lines(c, c.dtype()), line_axis(c))); }},
    {"log_softmax.int _log_softmax",
     [](Call& c) { return finish(c, ops::log_softmax(c.b, lines(c, c.dtype()), line_axis(c))); }},
};

}  // namespace

std::span<const Rule> reduction_rules() { return kReductionRules; }

}  // namespace tensorweld::aten
