#include "ops/recurrent.h"

#include "ops/formula.h"
#include "ops/loops.h"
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

  /// The next states. `input` is the step's projected input.
  std::vector<Value> step(const Formula& input, const std::vector<Value>& states) const {
    const Formula hidden(b_, states.at(0));
    if (cell_.kind == RecurrentCell::Kind::Gru) return gru(input, hidden);
    const Formula sums = input + project(hidden, cell_.recurrent_weight, cell_.recurrent_bias);
    if (cell_.kind == RecurrentCell::Kind::Lstm) return lstm(sums, {b_, states.at(1)});
    return {activate(0, sums)};
  }

 private:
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

  std::vector<Value> lstm(const Formula& sums, const Formula& memory) const {
    const auto opening = [&](char letter, const Formula& seen) {
      if (cell_.peephole == nullptr) return activate(0, gate(sums, letter));
      return activate(
          0, gate(sums, letter) + seen * part(cell_.peephole, 0, std::string_view("iof").find(letter)).widened());
    };
    const Formula forget = cell_.coupled_gates ? -opening('i', memory) + 1 : opening('f', memory);
    const Formula next = forget * memory + opening('i', memory) * activate(1, gate(sums, 'g'));
    return {opening('o', cell_.output_peeks_ahead ? next : memory) * activate(2, next), next};
  }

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

Recurrence recur(Builder& b, const RecurrentCell& cell, Value x, std::vector<Value> states, bool backward,
                 Value lengths) {
  const Stepper stepper(b, cell);
  // One product serves the inputs of all steps.
  Value inputs = stepper.project(x, cell.weight, cell.bias);
  const Size& steps = x->dim(0);
  for (Value& state : states) state = Formula(b, state).widened();
  states = repeat(b, steps, std::move(states), [&](Value count, const std::vector<Value>& before) {
    Value step = backward ? b.sub(b.size_value(steps - 1), count) : count;
    std::vector<Value> after = stepper.step({b, element_at(b, inputs, 0, step)}, before);
    Formula output = Formula(b, after[0]).to(x->dtype);
    if (lengths != nullptr) {
      Value is_running = Formula(b, insert_axis(b, lengths, 1)).to(DType::Int64).above(step);
      for (size_t i = 0; i < after.size(); ++i) after[i] = b.where(is_running, after[i], before[i]);
      output = output.where(is_running, 0);
    }
    return Builder::Iteration{nullptr, std::move(after), {output}};
  });
  Value sequence = backward ? flip(b, states.back(), 0) : states.back();
  states.pop_back();
  for (Value& state : states) state = b.cast(state, x->dtype);
  return {std::move(states), sequence};
}

}  // namespace tensorweld::ops
