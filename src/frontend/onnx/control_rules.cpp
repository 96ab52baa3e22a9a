// If, Loop and Scan. What is decided at compile time leaves no control flow in the graph.
#include <algorithm>

#include "frontend/onnx/rules.h"
#include "ops/loops.h"
#include "ops/movement.h"

namespace tensorweld::from_onnx {
namespace {

/// Lasts while a subgraph of the IR is being built: a branch, or the body of a loop that has `index`.
class Conditional {
 public:
  explicit Conditional(const Call& c, Value index = nullptr)
      : c_(c), index_(index), is_unrolled_(index != nullptr && index->is<op::Constant>()) {
    if (is_unrolled_) return;
    ++c.constraints.conditional_depth;
    if (index != nullptr) c.translator.loop_indices.push_back(index);
  }
  ~Conditional() {
    if (is_unrolled_) return;
    --c_.constraints.conditional_depth;
    if (index_ != nullptr) c_.translator.loop_indices.pop_back();
    c_.folder.forget();
  }
  Conditional(const Conditional&) = delete;
  Conditional& operator=(const Conditional&) = delete;

 private:
  const Call& c_;
  Value index_;
  bool is_unrolled_;
};

struct RanksDiffer : Error {
  RanksDiffer() : Error("If: the branches give tensors of different ranks, which is not supported in a loop") {}
};

std::vector<Value> tensors(std::span<const Operand> operands) {
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    if (operand.sequence) throw UserError("a sequence cannot pass through control flow that is decided during a call");
    values.push_back(operand.tensor());
  }
  return values;
}

/// The IR's values, with the types that `like` has.
Results typed(const std::vector<Value>& values, std::span<const Operand> like) {
  Results results;
  for (size_t i = 0; i < values.size(); ++i) results.emplace_back(values[i], like[i].carried);
  return results;
}

std::optional<Size> known_size_of(const Call& c, Value x) {
  const std::optional<Shape> sizes = c.folder.sizes(x);
  return sizes && sizes->size() == 1 ? std::optional(sizes->front()) : std::nullopt;
}

Results if_else(const Call& c) {
  const auto chosen = [&](bool holds) { return c.run(holds ? "then_branch" : "else_branch", {}); };
  const std::optional<Size> known = known_size_of(c, c[0]);
  if (known && known->is_constant()) return chosen(*known != 0);

  std::vector<Operand> first;
  std::vector<int> ranks;
  const auto traced = [&](bool holds) {
    const Conditional conditional(c);
    const std::vector<Operand> results = chosen(holds);
    std::vector<int> own;
    for (Value value : tensors(results)) own.push_back(value->rank());
    if (holds) std::tie(first, ranks) = std::tie(results, own);
    if (own != ranks) throw RanksDiffer();
    return tensors(results);
  };
  try {
    const std::vector<Value> results = c.b.branch(
        c[0], [&] { return traced(true); }, [&] { return traced(false); });
    return typed(results, first);
  } catch (const RanksDiffer&) {
    // One branch must be chosen now, as where an axis is squeezed only if it has one element.
    if (known) return chosen(c.constraints.assume(*known, formatted("{} != 0", *known)));
    if (c.constraints.conditional_depth > 0) throw;
    return chosen(c.known_integers(0).at(0) != 0);
  }
}

/// The carried values, then the stacked ones, of a loop whose every iteration is decided at compile time.
std::optional<Results> unrolled_loop(const Call& c, const std::optional<Size>& limit) {
  if (!limit || !limit->is_constant() || limit->value() < 1 || limit->value() > ops::kLongestUnrolledLoop) return {};
  std::vector<Operand> state = {nullptr, c.optional(1) != nullptr ? c[1] : c.b.scalar(true, DType::Bool)};
  state.insert(state.end(), c.operands.begin() + 2, c.operands.end());
  const size_t carried = state.size() - 2;
  std::vector<std::vector<Value>> rows;
  std::vector<Operand> last;
  for (int64_t step = 0; step < limit->value(); ++step) {
    const std::optional<Size> again = c.optional(1) != nullptr ? known_size_of(c, state[1].tensor()) : 1;
    if (again == Size(0) && step > 0) break;
    if (again != Size(1)) return std::nullopt;
    state[0] = c.b.size_value(step);
    last = c.run("body", state);
    if (last.size() <= carried) throw UserError("expected the body to have more than {} outputs", carried);
    std::copy_n(last.begin(), carried + 1, state.begin() + 1);
    rows.push_back(tensors(std::span(last).subspan(carried + 1)));
  }
  Results results = std::vector(state.begin() + 2, state.end());
  for (const Operand& stacked : typed(ops::stack_each(c.b, rows), std::span(last).subspan(carried + 1)))
    results.push_back(stacked);
  return results;
}

Results loop(const Call& c) {
  c.operand(1);
  std::optional<Size> limit;
  if (c.optional(0) != nullptr) limit = c.sizes(0, -Size::kUnbounded).at(0);
  // Exporters write "no limit" as the largest int64.
  if (limit && limit->min() >= Size::kUnbounded) limit.reset();
  if (!limit && c.optional(1) == nullptr)
    throw UserError("the loop has neither a limit nor a condition, so it never ends");
  if (std::optional<Results> results = unrolled_loop(c, limit)) return *results;

  const std::span<const Operand> initial = std::span(c.operands).subspan(2);
  std::vector<Operand> last;
  const std::vector<Value> results =
      c.b.loop(limit, c.optional(1), tensors(initial), [&](Value index, const std::vector<Value>& carried) {
        const Conditional conditional(c, index);
        Results inputs = typed(carried, initial);
        inputs.insert(inputs.begin(), {index, c.b.scalar(true, DType::Bool)});
        last = c.run("body", inputs);
        if (last.size() <= carried.size())
          throw UserError("expected the body to have more than {} outputs", carried.size());
        const std::span<const Operand> values = std::span(last).subspan(1);
        return Builder::Iteration{c.optional(1) != nullptr ? last[0].tensor() : nullptr,
                                  tensors(values.first(carried.size())), tensors(values.subspan(carried.size()))};
      });
  return typed(results, std::span(last).subspan(1));
}

/// Scan as it is from opset 9 on.
std::vector<Operand> scan_over(const Call& c, std::span<const Operand> inputs, std::string_view input_directions) {
  Builder& b = c.b;
  const auto count = static_cast<size_t>(c.count("num_scan_inputs"));
  if (count > inputs.size()) throw UserError("expected at least {} inputs, got {}", count, inputs.size());
  const std::span<const Operand> initial = inputs.first(inputs.size() - count);
  const auto entry = [&](std::string_view name, size_t index) { return c.has(name) ? c.integers(name).at(index) : 0; };
  std::vector<Value> scanned = tensors(inputs.last(count));
  for (size_t i = 0; i < count; ++i) {
    scanned[i] = ops::move_axis(b, scanned[i], ops::axis_index(entry("scan_input_axes", i), scanned[i]->rank()), 0);
    scanned[i] = c.constraints.conform(scanned[i], 0, scanned[0]->dim(0));
    if (entry(input_directions, i) != 0) scanned[i] = ops::flip(b, scanned[i], 0);
  }
  const Size& steps = scanned[0]->dim(0);
  std::vector<Operand> last;
  std::vector<Value> results = ops::repeat(b, steps, tensors(initial), [&](Value step, std::vector<Value> values) {
    const Conditional conditional(c, step);
    for (Value x : scanned) values.push_back(ops::element_at(b, x, 0, step));
    last = c.run("body", typed(values, inputs));
    if (last.size() < initial.size()) throw UserError("expected the body to have at least {} outputs", initial.size());
    return Builder::Iteration{nullptr, tensors(std::span(last).first(initial.size())),
                              tensors(std::span(last).subspan(initial.size()))};
  });
  for (size_t i = 0; i + initial.size() < results.size(); ++i) {
    Value& stacked = results[initial.size() + i];
    if (entry("scan_output_directions", i) != 0) stacked = ops::flip(b, stacked, 0);
    stacked = ops::move_axis(b, stacked, 0, ops::axis_index(entry("scan_output_axes", i), stacked->rank()));
  }
  return typed(results, last);
}

Results scan(const Call& c) {
  if (c.opset >= 9) return scan_over(c, c.operands, "scan_input_directions");
  // Opset 8 scans each sample of a batch.
  if (c.optional(0) != nullptr) throw UserError("the input sequence_lens is not supported");
  const Size& batch = c[1]->dim(0);
  const std::vector<Value> results = ops::repeat(c.b, batch, {}, [&](Value sample, const std::vector<Value>&) {
    const Conditional conditional(c, sample);
    std::vector<Operand> inputs;
    for (size_t i = 1; i < c.operands.size(); ++i) inputs.emplace_back(ops::element_at(c.b, c[i], 0, sample));
    return Builder::Iteration{nullptr, {}, tensors(scan_over(c, inputs, "directions"))};
  });
  return std::vector<Operand>(results.begin(), results.end());
}

}  // namespace

Rules control_rules() { return {{"If", if_else}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace tensorweld::from_onnx
