// Operators that summarise or order the elements along axes. Reduced axes stay, with size 1.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// Builder::reduce, for which no axes means no change.
Value reduce(Builder& b, Reduction reduction, Value x, const std::vector<int>& axes);
Value mean(Builder& b, Value x, const std::vector<int>& axes);
/// The squared deviations' sum over `count - correction`, in x's compute type.
Value variance(Builder& b, Value x, const std::vector<int>& axes, double correction);
/// The `order`-norm. Infinite orders give the largest or least magnitude, and 0 counts what is not zero.
Value vector_norm(Builder& b, Value x, const std::vector<int>& axes, double order);
/// `log(sum(exp(x)))`, without overflow.
Value log_sum_exp(Builder& b, Value x, const std::vector<int>& axes);
/// The first index of the Min or Max along `axis`, or of NaN if there is one.
Value arg_extreme(Builder& b, Reduction reduction, Value x, int axis);

/// For each of `values [..., M]`, how many of `bounds [N]` or `[..., N]` are below it, or equal to it if `or_equal`.
Value count_below(Builder& b, Value bounds, Value values, bool or_equal);
/// The `order`-norm of the difference between each row of `left [..., M, K]` and of `right [..., N, K]`: `[..., M, N]`.
Value distances(Builder& b, Value left, Value right, double order);

/// The running `log_sum_exp`.
Value log_cumulative_sum_exp(Builder& b, Value x, int axis);

}  // namespace tensorweld::ops
