#include <algorithm>
#include <cctype>

#include "frontend/onnx/rules.h"
#include "ops/activations.h"
#include "ops/movement.h"
#include "ops/recurrent.h"

namespace tensorweld::from_onnx {
namespace {

using Kind = ops::RecurrentCell::Kind;

/// Hands out the entries of "activation_alpha" or "activation_beta" to the functions that take one.
struct Parameters {
  std::vector<float> values;
  size_t used = 0;

  double next(double fallback) { return used < values.size() ? values[used++] : fallback; }
};

ops::Activation activation_named(std::string name, Parameters& alphas, Parameters& betas) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (name == "sigmoid") return [](Builder& b, Value x) { return b.map(Function::Sigmoid, {x}); };
  if (name == "tanh") return [](Builder& b, Value x) { return b.map(Function::Tanh, {x}); };
  if (name == "relu") return ops::relu;
  if (name == "softplus") return [](Builder& b, Value x) { return ops::softplus(b, x, 1, 40); };
  if (name == "softsign") return [](Builder& b, Value x) { return b.div(x, Formula(b, x).apply(Function::Abs) + 1); };
  const double alpha = alphas.next(name == "leakyrelu" ? 0.01 : name == "hardsigmoid" ? 0.2 : 1);
  if (name == "leakyrelu") return [=](Builder& b, Value x) { return ops::leaky_relu(b, x, b.scalar(alpha, x->dtype)); };
  if (name == "elu") return [=](Builder& b, Value x) { return ops::elu(b, x, alpha, 1, 1); };
  if (name == "thresholdedrelu")
    return [=](Builder& b, Value x) { return Formula(b, x).where(Formula(b, x).above(alpha), 0); };
  const double beta = betas.next(name == "hardsigmoid" ? 0.5 : name == "scaledtanh" ? 1 : 0);
  if (name == "affine") return [=](Builder& b, Value x) { return Formula(b, x) * alpha + beta; };
  if (name == "hardsigmoid")
    return [=](Builder& b, Value x) { return (Formula(b, x) * alpha + beta).at_least(0).at_most(1); };
  if (name == "scaledtanh")
    return [=](Builder& b, Value x) { return (Formula(b, x) * beta).apply(Function::Tanh) * alpha; };
  throw UserError("the activation '{}' is not supported", name);
}

/// For all directions in a row.
std::vector<ops::Activation> activations_of(const Call& c, std::vector<std::string> defaults, int64_t directions) {
  const size_t count = defaults.size();
  const std::vector<std::string> names = c.has("activations") ? c.texts("activations") : defaults;
  if (names.size() < count) throw UserError("expected {} activations, got {}", count, names.size());
  Parameters alphas{c.reals("activation_alpha")}, betas{c.reals("activation_beta")};
  std::vector<ops::Activation> activations;
  for (size_t i = 0; i < count * directions; ++i) {
    ops::Activation activation = activation_named(names[i % names.size()], alphas, betas);
    // An LSTM's cell state is not clipped.
    if (c.has("clip") && i % count < 2) {
      activation = [activation, bound = c.real("clip")](Builder& b, Value x) {
        return activation(b, Formula(b, x).at_least(-bound).at_most(bound));
      };
    }
    activations.push_back(std::move(activation));
  }
  return activations;
}

Results recurrent(const Call& c, Kind kind, std::string_view gates, const std::vector<std::string>& defaults) {
  Builder& b = c.b;
  const bool batch_first = c.flag("layout");
  const auto laid_out = [&](Value x) { return batch_first ? b.swap_axes(x, 0, 1) : x; };
  const size_t direction = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == 2 ? 2 : 1;
  Value x = c.constraints.conform(laid_out(c.with_rank(0, 3)), 2, c.with_rank(1, 3)->dim(2));
  const Size batch = x->dim(1), hidden = c.with_rank(2, 3)->dim(2), width = hidden * std::ssize(gates);
  const std::vector<ops::Activation> activations = activations_of(c, defaults, directions);
  Value lengths = c.optional(4) != nullptr ? c.constraints.conform(c.with_rank(4, 1), 0, batch) : nullptr;

  std::vector<std::vector<Value>> outputs(kind == Kind::Lstm ? 3 : 2);
  for (int64_t d = 0; d < directions; ++d) {
    const auto own = [&](Value both) {
      return both != nullptr ? ops::remove_axes(b, b.slice(both, 0, d, 1), {0}) : nullptr;
    };
    const auto bias = [&](int half) {
      return c.optional(3) != nullptr ? b.slice(own(c[3]), 0, width * half, width) : nullptr;
    };
    const auto first = activations.begin() + d * std::ssize(defaults);
    const ops::RecurrentCell cell{.kind = kind,
                                  .gates = gates,
                                  .weight = own(c[1]),
                                  .recurrent_weight = own(c[2]),
                                  .bias = bias(0),
                                  .recurrent_bias = bias(1),
                                  .peephole = own(c.optional(7)),
                                  .reset_after = c.flag("linear_before_reset"),
                                  .activations = {first, first + std::ssize(defaults)},
                                  .output_peeks_ahead = true,
                                  .coupled_gates = c.flag("input_forget")};
    std::vector<Value> states;
    for (size_t index = 5; index < 4 + outputs.size(); ++index) {
      states.push_back(c.optional(index) != nullptr
                           ? c.constraints.conform(own(laid_out(c.with_rank(index, 3))), 0, batch)
                           : b.full({batch, hidden}, 0.0, x->dtype));
    }
    const ops::Recurrence result = ops::recur(b, cell, x, states, direction == 1 || d == 1, lengths);
    outputs[0].push_back(ops::insert_axis(b, result.sequence, 1));
    for (size_t i = 1; i < outputs.size(); ++i) outputs[i].push_back(ops::insert_axis(b, result.states[i - 1], 0));
  }
  Results results = ops::move_axis(b, b.concat(outputs[0], 1), 2, batch_first ? 0 : 2);
  for (size_t i = 1; i < outputs.size(); ++i) results.emplace_back(laid_out(b.concat(outputs[i], 0)));
  return results;
}

}  // namespace

Rules recurrent_rules() {
  return {
      {"RNN", [](const Call& c) { return recurrent(c, Kind::Plain, "h", {"Tanh"}); }},
      {"GRU",
       [](const Call& c) {
         return recurrent(c, Kind::Gru, "zrn", {"Sigmoid", "Tanh"});
       }},
      {"LSTM",
       [](const Call& c) {
         return recurrent(c, Kind::Lstm, "iofg", {"Sigmoid", "Tanh", "Tanh"});
       }},
  };
}

}  // namespace tensorweld::from_onnx
