// Products and normalisations.
#include "frontend/onnx/rules.h"
#include "ops/algebra.h"
#include "ops/layers.h"
#include "ops/movement.h"
#include "ops/statistics.h"

namespace tensorweld::from_onnx {
namespace {

Value transposed_if(const Call& c, std::string_view flag, Value x) {
  return c.flag(flag) && x->rank() > 1 ? c.b.swap_axes(x, -1, -2) : x;
}

Value scaled(const Call& c, std::string_view factor, Value x) {
  const double value = c.real(factor, 1);
  if (value == 1) return x;
  return (Formula(c.b, x).to(is_float(x->dtype) ? compute_type(x->dtype) : DType::Float64) * value).to(x->dtype);
}

Results fused_matmul(const Call& c) {
  const auto batch_first = [&](std::string_view flag, Value x) {
    return c.flag(flag) ? ops::move_axis(c.b, x, 0, -2) : x;
  };
  return scaled(c, "alpha",
                multiply(c, transposed_if(c, "transA", batch_first("transBatchA", c[0])),
                         transposed_if(c, "transB", batch_first("transBatchB", c[1]))));
}

Results grouped_matmul(const Call& c) {
  Value groups = c.with_rank(2, 2);
  Value weights = c.b.gather(transposed_if(c, "transB", c.with_rank(1, 3)), 0, {groups}, OutOfRange::Error);
  Value rows = ops::reshape_axes(c.b, c.with_rank(0, 2), 1, 1, {1, 1});
  Value product = ops::remove_axes(c.b, multiply(c, rows, weights), {2});
  return c.optional(3) != nullptr ? c.map(Function::Add, {product, c.b.gather(c[3], 0, {groups}, OutOfRange::Error)})
                                  : product;
}

Results batch_normalization(const Call& c) {
  Value x = c.with_ranks(0, 2);
  // Opset 7 could have statistics for each element of a sample.
  if (c[1]->rank() > 1) x = ops::reshape_axes(c.b, x, 1, x->rank(), {c[1]->elements()});
  x = c.constraints.conform(x, 1, c[1]->elements());
  const auto normalized = [&](Value mean, Value variance) {
    return c.b.reshape(ops::batch_norm(c.b, x, 1, mean, variance, c[1], c[2], c.real("epsilon", 1e-5)), c[0]->shape);
  };
  if (!c.flag("training_mode")) return normalized(c[3], c[4]);
  std::vector<int> axes = ops::axis_range(0, x->rank());
  axes.erase(axes.begin() + 1);
  const Formula mean(c.b, c.b.reshape(ops::mean(c.b, Formula(c.b, x).widened(), axes), {x->dim(1)}));
  const Formula variance(c.b, c.b.reshape(ops::variance(c.b, x, axes, 0), {x->dim(1)}));
  const double momentum = c.real("momentum", 0.9);
  const auto running = [&](size_t index, const Formula& now) {
    return (c.formula(index).to(now->dtype) * momentum + now * (1 - momentum)).to(c[index]->dtype);
  };
  return {normalized(mean, variance), running(3, mean), running(4, variance)};
}

Results instance_normalization(const Call& c) {
  Value x = c.constraints.conform(c.with_ranks(0, 2), 1, c[1]->elements());
  return ops::group_norm(c.b, x, x->dim(1), c[1], c[2], c.real("epsilon", 1e-5));
}

Results group_normalization(const Call& c) {
  Value x = c.with_ranks(0, 2);
  const int64_t groups = c.count("num_groups");
  // Opset 18 has a scale and a bias for each group.
  const auto per_channel = [&](Value vector) {
    return ops::repeat_elements(c.b, vector, 0, floor_div(x->dim(1), max(vector->dim(0), 1)));
  };
  return ops::group_norm(c.b, x, groups, per_channel(c[1]), per_channel(c[2]), c.real("epsilon", 1e-5));
}

/// Input 0 over its axes from "axis" on, then the mean if `kCentred`, then the reciprocal of the deviation.
template <bool kCentred>
Results layer_normalization(const Call& c) {
  const int axis = c.axis(c[0]->rank(), -1), count = c[0]->rank() - axis;
  const double epsilon = c.real("epsilon", 1e-5);
  Value x = c.constraints.align({c[0], c[1]})[0];
  Value bias = kCentred ? c.optional(2) : nullptr;
  const Shape row(x->shape.begin() + axis, x->shape.end());
  const bool is_plain = c[1]->shape == row && (bias == nullptr || bias->shape == row);
  Value y = ops::layer_norm(c.b, x, count, is_plain ? c[1] : nullptr, is_plain ? bias : nullptr, epsilon, kCentred);
  if (!kCentred) y = c.b.cast(y, c[1]->dtype);
  if (!is_plain) y = c.map(Function::Mul, {y, c[1]});
  if (!is_plain && bias != nullptr) y = c.map(Function::Add, {y, bias});
  if (!c.wants(1) && !c.wants(2)) return y;

  Value moments = c.b.moments(ops::reshape_axes(c.b, x, axis, x->rank(), {element_count(row)}), epsilon, kCentred);
  const auto moment = [&](int index) {
    Value one = ops::reshape_axes(c.b, c.b.slice(moments, -1, index, 1), axis, axis + 1, Shape(count, 1));
    return c.b.cast(one, carrier_dtype(c.type("stash_type", ElementType::Float)));
  };
  return kCentred ? Results{y, moment(0), moment(1)} : Results{y, moment(1)};
}

Results lp_normalization(const Call& c) {
  const Formula x = c.wide(0);
  const Formula norm(c.b, ops::vector_norm(c.b, x, {c.axis(x->rank(), -1)}, static_cast<double>(c.count("p", 2))));
  return (x / norm).where(~norm.equals(0), 0).to(c[0]->dtype);
}

Results mean_variance_normalization(const Call& c) {
  const Formula x = c.wide(0);
  const std::vector<int> axes = c.axes(1, x->rank()).value_or(std::vector{0, 2, 3});
  const Formula deviation = Formula(c.b, ops::variance(c.b, x, axes, 0)).apply(Function::Sqrt);
  return ((x - ops::mean(c.b, x, axes)) / (deviation + c.real("epsilon", 1e-9))).to(c[0]->dtype);
}

Results local_response_normalization(const Call& c) {
  const Formula x(c.b, c.b.cast(c.with_ranks(0, 2), compute_type(c[0]->dtype)));
  const int64_t size = c.count("size");
  Value squares = c.b.reshape(x * x, {x->dim(0), x->dim(1), element_count(std::span(x->shape).subspan(2))});
  Value sums = c.b.window_reduce(Reduction::Sum, squares, {{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}});
  const Formula base = Formula(c.b, c.b.reshape(sums, x->shape)) * (c.real("alpha", 1e-4) / static_cast<double>(size)) +
                       c.real("bias", 1);
  return (x / base.apply(Function::Pow, c.real("beta", 0.75))).to(c[0]->dtype);
}

}  // namespace

std::pair<Value, Value> fit_for_product(const Call& c, Value left, Value right) {
  const int depth_axis = right->rank() > 1 ? -2 : -1;
  if (left->dim(-1).is_constant()) {
    right = c.constraints.conform(right, depth_axis, left->dim(-1));
  } else {
    left = c.constraints.conform(left, -1, right->dim(depth_axis));
  }
  const std::vector<Value> operands = c.constraints.align({left, right}, 2);
  return {operands[0], operands[1]};
}

Value multiply(const Call& c, Value left, Value right) {
  const auto [rows, columns] = fit_for_product(c, left, right);
  return ops::matmul(c.b, rows, columns);
}

Value gemm(const Call& c) {
  Value product = scaled(c, "alpha", multiply(c, transposed_if(c, "transA", c[0]), transposed_if(c, "transB", c[1])));
  if (c.optional(2) == nullptr || c.real("beta", 1) == 0) return product;
  return c.map(Function::Add, {product, scaled(c, "beta", c[2])});
}

Rules layer_rules() {
  return {
      {"MatMul", [](const Call& c) -> Results { return multiply(c, c[0], c[1]); }},
      {"Gemm", [](const Call& c) -> Results { return gemm(c); }},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"GroupedMatMul", grouped_matmul},
      {"Einsum",
       [](const Call& c) -> Results {
         return ops::einsum(c.b, c.text("equation"), c.inputs(),
                            [&](const std::vector<Value>& operands) { return c.constraints.align(operands); });
       }},
      {"Det", [](const Call& c) -> Results { return ops::determinant(c.b, c.with_ranks(0, 2)); }},
      {"BatchNormalization", batch_normalization},
      {"InstanceNormalization", instance_normalization},
      {"GroupNormalization", group_normalization},
      {"LayerNormalization", layer_normalization<true>},
      {"RMSNormalization", layer_normalization<false>},
      {"SimplifiedLayerNormalization", layer_normalization<false>},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"LRN", local_response_normalization},
  };
}

}  // namespace tensorweld::from_onnx
