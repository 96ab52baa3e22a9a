#include "ops/recurrent.h"

#include "ops/formula.h"
#include "ops/movement.h"

namespace tensorweld::ops {
namespace {

/// One cell's formulas. Products take the weights' dtype, and all else is in the compute type.
class Stepper {
 public:
  Stepper(Builder& b, const RecurrentCell& cell) : b_(b), cell_(cell), hidden_(cell.recurrent_weight->dim(1)) {}

  Formula project(Value x, Value weight, Value bias) const {
    const Formula product(b_, b_.matmul(b_.cast(x, weight->dtype), b_.swap_axes(weight, 0, 1), /*widened=*/true));
    return bias != nullptr ? product + Formula(b_, bias).widened() : product;
  }

  /// `input` is the step's projected input.
  std::vector<Value> gru(const Formula& input, const Formula& hidden) const {
    const auto recurrent = [&](Value state, char letter) {
      Value bias = cell_.recurrent_bias != nullptr ? gate(cell_.recurrent_bias, letter) : Value{};
      return project(state, part(cell_.recurrent_weight, 0, cell_.gates.find(letter)), bias);
    };
    const Formula update = activate(0, gate(input, 'z') + recurrent(hidden, 'z'));
    const Formula reset = activate(0, gate(input, 'r') + recurrent(hidden, 'r'));
    const Formula past = cell_.reset_after ? reset * recurrent(hidden, 'n') : recurrent(reset * hidden, 'n');
    return {update * hidden + (-update + 1) * activate(1, gate(input, 'n') + past)};
  }

  std::vector<Value> lstm(const Formula& input, const Formula& hidden, const Formula& memory) const {
    const Formula sums = input + project(hidden, cell_.recurrent_weight, cell_.recurrent_bias);
    const auto opening = [&](char letter) {
      if (cell_.peephole == nullptr) return activate(0, gate(sums, letter));
      return activate(
          0, gate(sums, letter) + memory * part(cell_.peephole, 0, std::string_view("iof").find(letter)).widened());
    };
    const Formula next = opening('f') * memory + opening('i') * activate(1, gate(sums, 'g'));
    return {opening('o') * activate(2, next), next};
  }

 private:
  Formula part(Value x, int axis, size_t index) const {
    return {b_, b_.slice(x, axis, hidden_ * static_cast<int64_t>(index), hidden_)};
  }
  Formula gate(Value x, char letter) const { return part(x, -1, cell_.gates.find(letter)); }
  Formula activate(size_t index, Value x) const { return {b_, cell_.activations.at(index)(b_, x)}; }

  Builder& b_;
  const RecurrentCell& cell_;
  Size hidden_;
};

}  // namespace

Recurrence recur(Builder& b, const RecurrentCell& cell, Value x, std::vector<Value> states, bool backward) {
  const Stepper stepper(b, cell);
  // One product serves the inputs of all steps.
  Value inputs = stepper.project(x, cell.weight, cell.bias);
  const int64_t steps = x->dim(0).value();
  std::vector<Value> sequence(steps);
  for (int64_t count = 0; count < steps; ++count) {
    const int64_t step = backward ? steps - 1 - count : count;
    const Formula input(b, remove_axes(b, b.slice(inputs, 0, step, 1), {0}));
    const auto state = [&](size_t index) { return Formula(b, states.at(index)).widened(); };
    states =
        cell.kind == RecurrentCell::Kind::Gru ? stepper.gru(input, state(0)) : stepper.lstm(input, state(0), state(1));
    sequence[step] = insert_axis(b, b.cast(states[0], x->dtype), 0);
  }
  for (Value& state : states) state = b.cast(state, x->dtype);
  return {std::move(states), b.concat(std::move(sequence), 0)};
}

}  // namespace tensorweld::ops
