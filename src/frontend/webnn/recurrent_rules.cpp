// GRU and LSTM, as cells and as whole sequences.
#include "frontend/webnn/rules.h"
#include "ops/activations.h"
#include "ops/movement.h"
#include "ops/recurrent.h"

namespace tensorweld::webnn {
namespace {

using Kind = ops::RecurrentCell::Kind;

OperandLimits of_rank(std::string_view name, int rank, bool optional = false) {
  return {name, kSame, rank, rank, optional};
}

const Limits kGru{{{"input", kFloats, 3, 3},
                   of_rank("weight", 3),
                   of_rank("recurrentWeight", 3),
                   of_rank("bias", 2, kOptional),
                   of_rank("recurrentBias", 2, kOptional),
                   of_rank("initialHiddenState", 3, kOptional)},
                  {of_rank("output0", 3), of_rank("output1", 4)}};
const Limits kGruCell{{{"input", kFloats, 2, 2},
                       of_rank("weight", 2),
                       of_rank("recurrentWeight", 2),
                       of_rank("hiddenState", 2),
                       of_rank("bias", 1, kOptional),
                       of_rank("recurrentBias", 1, kOptional)},
                      {of_rank("output", 2)}};
const Limits kLstm{{{"input", kFloats, 3, 3},
                    of_rank("weight", 3),
                    of_rank("recurrentWeight", 3),
                    of_rank("bias", 2, kOptional),
                    of_rank("recurrentBias", 2, kOptional),
                    of_rank("peepholeWeight", 2, kOptional),
                    of_rank("initialHiddenState", 3, kOptional),
                    of_rank("initialCellState", 3, kOptional)},
                   {of_rank("output0", 3), of_rank("output1", 3), of_rank("output2", 4)}};
const Limits kLstmCell{{{"input", kFloats, 2, 2},
                        of_rank("weight", 2),
                        of_rank("recurrentWeight", 2),
                        of_rank("hiddenState", 2),
                        of_rank("cellState", 2),
                        of_rank("bias", 1, kOptional),
                        of_rank("recurrentBias", 1, kOptional),
                        of_rank("peepholeWeight", 1, kOptional)},
                       {of_rank("output0", 2), of_rank("output1", 2)}};

ops::Activation activation_named(std::string_view name) {
  if (name == "relu") return ops::relu;
  if (name == "tanh") return [](Builder& b, Value x) { return b.map(Function::Tanh, {x}); };
  return [](Builder& b, Value x) { return b.map(Function::Sigmoid, {x}); };
}

/// Reads the operands of one direction. Those of a sequence have a first axis for the directions, and a cell's do not.
struct Direction {
  Call& c;
  std::optional<int64_t> count;
  int64_t index = 0;

  Value operand(std::string_view name, Shape shape) const {
    if (count) shape.insert(shape.begin(), *count);
    Value all = c.operand(name, shape);
    return count && all != nullptr ? ops::remove_axes(c.b, c.b.slice(all, 0, index, 1), {0}) : all;
  }

  /// Zeros if absent.
  Value state(std::string_view name) const {
    const Shape shape{c.input()->dim(-2), c.integer("hiddenSize", 1)};
    return c.has(name) ? operand(name, shape) : c.b.full(shape, 0.0, c.input()->dtype);
  }

  ops::RecurrentCell cell(Kind kind) const {
    const bool lstm = kind == Kind::Lstm;
    const int64_t hidden = c.integer("hiddenSize", 1);
    const int64_t rows = (lstm ? 4 : 3) * hidden;
    ops::RecurrentCell cell{.kind = kind,
                            .gates = lstm ? c.choice("layout", {"iofg", "ifgo"}) : c.choice("layout", {"zrn", "rzn"}),
                            .weight = operand("weight", {rows, c.input()->dim(-1)}),
                            .recurrent_weight = operand("recurrentWeight", {rows, hidden}),
                            .bias = operand("bias", {rows}),
                            .recurrent_bias = operand("recurrentBias", {rows}),
                            .peephole = lstm ? operand("peepholeWeight", {3 * hidden}) : nullptr,
                            .reset_after = !lstm && c.flag("resetAfter", true)};
    std::vector<std::string_view> usual{"sigmoid", "tanh"};
    if (lstm) usual.emplace_back("tanh");
    for (const std::string_view name : c.choices("activations", {"relu", "sigmoid", "tanh"}, usual)) {
      cell.activations.push_back(activation_named(name));
    }
    return cell;
  }
};

template <Kind kKind>
std::vector<Value> step(Call& c) {
  const Direction only{c};
  std::vector<Value> states{only.state("hiddenState")};
  if (kKind == Kind::Lstm) states.push_back(only.state("cellState"));
  return ops::recur(c.b, only.cell(kKind), ops::insert_axis(c.b, c.input(), 0), states, false).states;
}

template <Kind kKind>
std::vector<Value> sequence(Call& c) {
  const int64_t steps = c.integer("steps", 1);
  if (c.input()->dim(0) != steps) fail("expected an input of {} steps, got {}", steps, c.input()->dim(0));
  const std::string_view way = c.choice("direction", {"forward", "backward", "both"});
  const int64_t count = way == "both" ? 2 : 1;
  std::vector<ops::Recurrence> runs;
  for (int64_t index = 0; index < count; ++index) {
    const Direction direction{c, count, index};
    std::vector<Value> states{direction.state("initialHiddenState")};
    if (kKind == Kind::Lstm) states.push_back(direction.state("initialCellState"));
    runs.push_back(ops::recur(c.b, direction.cell(kKind), c.input(), states, way == "backward" || index == 1));
  }
  const auto stacked = [&](int axis, const auto& part_of) {
    std::vector<Value> parts;
    for (const ops::Recurrence& run : runs) parts.push_back(ops::insert_axis(c.b, part_of(run), axis));
    return c.b.concat(parts, axis);
  };
  std::vector<Value> results;
  for (size_t i = 0; i < runs[0].states.size(); ++i) {
    results.push_back(stacked(0, [&](const ops::Recurrence& run) { return run.states[i]; }));
  }
  if (c.flag("returnSequence")) results.push_back(stacked(1, [](const ops::Recurrence& run) { return run.sequence; }));
  return results;
}

const Rule kRecurrentRules[] = {
    {"gru", kGru, sequence<Kind::Gru>},
    {"gruCell", kGruCell, step<Kind::Gru>},
    {"lstm", kLstm, sequence<Kind::Lstm>},
    {"lstmCell", kLstmCell, step<Kind::Lstm>},
};

}  // namespace

std::span<const Rule> recurrent_rules() { return kRecurrentRules; }

}  // namespace tensorweld::webnn
