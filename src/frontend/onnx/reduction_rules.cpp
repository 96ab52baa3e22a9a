#include "frontend/onnx/rules.h"
#include "ops/activations.h"
#include "ops/movement.h"
#include "ops/statistics.h"

namespace tensorweld::from_onnx {
namespace {

using Axes = std::vector<int>;
using Reducer = Value (*)(Builder&, Value, const Axes&);

template <Reduction kReduction>
Value plain(Builder& b, Value x, const Axes& axes) {
  return ops::reduce(b, kReduction, x, axes);
}

Value sum_of_squares(Builder& b, Value x, const Axes& axes) {
  const Formula wide = Formula(b, x).widened();
  return plain<Reduction::Sum>(b, wide * wide, axes);
}

Value real(Builder& b, Value x) { return b.cast(x, is_float(x->dtype) ? compute_type(x->dtype) : DType::Float64); }
Value norm_1(Builder& b, Value x, const Axes& axes) { return ops::vector_norm(b, x, axes, 1); }
Value norm_2(Builder& b, Value x, const Axes& axes) { return ops::vector_norm(b, real(b, x), axes, 2); }
Value log_sum_exp(Builder& b, Value x, const Axes& axes) { return ops::log_sum_exp(b, real(b, x), axes); }
Value log_sum(Builder& b, Value x, const Axes& axes) {
  return b.map(Function::Log, {plain<Reduction::Sum>(b, real(b, x), axes)});
}

Value finished(const Call& c, Value reduced, const Axes& axes) {
  return c.flag("keepdims", true) ? reduced : ops::remove_axes(c.b, reduced, axes);
}

template <Reducer kReducer>
Results reduction(const Call& c) {
  Axes axes = c.axes(1, c[0]->rank()).value_or(Axes());
  if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = ops::axis_range(0, c[0]->rank());
  return finished(c, c.b.cast(kReducer(c.b, c[0], axes), c[0]->dtype), axes);
}

template <Reduction kReduction>
Results arg_extreme(const Call& c) {
  const int axis = c.axis(c[0]->rank(), 0);
  const bool last = c.flag("select_last_index");
  Value index = ops::arg_extreme(c.b, kReduction, last ? ops::flip(c.b, c[0], axis) : c[0], axis);
  return finished(c, last ? c.b.sub(c.b.size_value(c[0]->dim(axis) - 1), index) : index, {axis});
}

template <Reduction kReduction>
Results cumulative(const Call& c) {
  const int axis = ops::axis_index(c.known_integers(1).at(0), c[0]->rank());
  const auto directed = [&](Value x) { return c.flag("reverse") ? ops::flip(c.b, x, axis) : x; };
  Value x = directed(c[0]);
  if (c.flag("exclusive")) x = ops::pad_constant(c.b, x, c.b.identity(kReduction, x->dtype), axis, 1, -1);
  return directed(c.b.scan(kReduction, x, axis));
}

Value softmax(Builder& b, Value x, int axis) { return b.softmax(x, axis); }

Value hardmax(Builder& b, Value x, int axis) {
  return Formula(b, ops::arg_extreme(b, Reduction::Max, x, axis))
      .equals(ops::positions(b, x->shape, axis))
      .to(x->dtype);
}

/// Before opset 13, these take all the axes from `axis` on as one.
template <Value (*kOperator)(Builder&, Value, int)>
Results along_rows(const Call& c) {
  Value x = c[0];
  const int axis = c.axis(x->rank(), c.opset < 13 && x->rank() > 1 ? 1 : -1);
  if (c.opset >= 13) return kOperator(c.b, x, axis);
  Value rows = ops::reshape_axes(c.b, x, axis, x->rank(), {element_count(std::span(x->shape).subspan(axis))});
  return c.b.reshape(kOperator(c.b, rows, axis), x->shape);
}

/// Of log-probabilities `[N, C, ...]`, with the targets and the weights in inputs 1 and 2.
Value negative_log_likelihood(const Call& c, Value scores) {
  const Formula target = c.formula(1).to(DType::Int64);
  const Formula counts(c.b, c.has("ignore_index") ? ~target.equals(c.b.size_value(c.integer("ignore_index")))
                                                  : c.b.full(target->shape, true, DType::Bool));
  const Formula index = target.where(counts, 0);
  Value picked = ops::gather_elements(c.b, scores, 1, ops::insert_axis(c.b, index, 1), OutOfRange::Error);
  const Formula weight = c.optional(2) != nullptr
                             ? Formula(c.b, c.b.gather(c.wide(2), 0, {index}, OutOfRange::Error)).where(counts, 0)
                             : counts.to(scores->dtype);
  const Formula loss = (-Formula(c.b, ops::remove_axes(c.b, picked, {1})) * weight).where(counts, 0);
  const auto total = [&](Value x) {
    return c.b.reshape(plain<Reduction::Sum>(c.b, x, ops::axis_range(0, x->rank())), {});
  };
  const size_t mode = c.choice("reduction", {"mean", "sum", "none"});
  return c.b.cast(mode == 0 ? c.b.div(total(loss), total(weight)) : mode == 1 ? total(loss) : loss, c[0]->dtype);
}

Results cross_entropy(const Call& c) {
  Value scores = ops::log_softmax(c.b, c.wide(0), 1);
  return {negative_log_likelihood(c, scores), c.b.cast(scores, c[0]->dtype)};
}

}  // namespace

Rules reduction_rules() {
  using enum Reduction;
  return {
      {"ReduceSum", reduction<plain<Sum>>},
      {"ReduceProd", reduction<plain<Product>>},
      {"ReduceMin", reduction<plain<Min>>},
      {"ReduceMax", reduction<plain<Max>>},
      {"ReduceMean", reduction<ops::mean>},
      {"ReduceSumSquare", reduction<sum_of_squares>},
      {"ReduceL1", reduction<norm_1>},
      {"ReduceL2", reduction<norm_2>},
      {"ReduceLogSum", reduction<log_sum>},
      {"ReduceLogSumExp", reduction<log_sum_exp>},
      {"ArgMin", arg_extreme<Min>},
      {"ArgMax", arg_extreme<Max>},
      {"CumSum", cumulative<Sum>},
      {"CumProd", cumulative<Product>},
      {"LogCumSumExp",
       [](const Call& c) -> Results { return ops::log_cumulative_sum_exp(c.b, c[0], c.axis(c[0]->rank(), 0)); }},
      {"Softmax", along_rows<softmax>},
      {"LogSoftmax", along_rows<ops::log_softmax>},
      {"Hardmax", along_rows<hardmax>},
      {"NegativeLogLikelihoodLoss", [](const Call& c) -> Results { return negative_log_likelihood(c, c.wide(0)); }},
      {"SoftmaxCrossEntropyLoss", cross_entropy},
  };
}

}  // namespace tensorweld::from_onnx
