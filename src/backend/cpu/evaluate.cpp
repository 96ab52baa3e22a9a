#include "backend/cpu/evaluate.h"

#include <chrono>

#include "base/error.h"

namespace tensorweld::cpu {
namespace {

void bind(const std::vector<Graph::Named>& ports, std::span<const Tensor> tensors, const Bindings& bindings,
          std::vector<Tensor>& values) {
  if (tensors.size() != ports.size()) throw UserError("expected {} tensors, got {}", ports.size(), tensors.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& [name, value] = ports[i];
    const Dims& shape = tensors[i].shape();
    if (tensors[i].dtype() != value->dtype || shape != tensorweld::evaluate(value->shape, bindings)) {
      throw UserError("'{}': expected {} {}, got {} {}", name, value->dtype, to_string(value->shape),
                      tensors[i].dtype(), to_string(Shape(shape.begin(), shape.end())));
    }
    values[value->id] = tensors[i];
  }
}

}  // namespace

Program::Program(const Graph& graph, std::span<const Tensor> weights)
    : graph_(&graph), last_user_(graph.nodes().size()), prepared_(graph.nodes().size()) {
  const Uses uses(graph);
  std::vector<Value> preparation;
  for (Value node : graph.nodes()) {
    if (!uses.is_live(node) || node->is<op::Input, op::Weight>()) continue;
    (node->stage == Stage::Call ? steps_ : preparation).push_back(node);
  }
  for (const auto* nodes : {&preparation, &steps_}) {
    for (Value node : *nodes) {
      for (Value input : node->inputs) last_user_[input->id] = uses.is_result(input) ? nullptr : node;
    }
  }

  bind(graph.weights(), weights, {}, prepared_);
  for (const auto& [name, weight] : graph.weights()) {
    Tensor& tensor = prepared_[weight->id];
    tensor = !uses.is_live(weight) ? Tensor() : tensor.is_borrowed() ? tensor.clone() : tensor;
  }
  for (Value node : preparation) {
    run_step(*node, {}, prepared_);
    prepared_[node->id] = prepared_[node->id].cast(node->dtype);
  }
}

std::vector<Tensor> Program::run(std::span<const Tensor> inputs, const Bindings& bindings,
                                 std::vector<double>* microseconds) const {
  std::vector<Tensor> values = prepared_;
  bind(graph_->inputs(), inputs, bindings, values);
  for (Value node : steps_) {
    const auto start = std::chrono::steady_clock::now();
    run_step(*node, bindings, values);
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    if (microseconds != nullptr) microseconds->push_back(elapsed.count());
  }
  std::vector<Tensor> results;
  for (Value result : graph_->results()) results.push_back(values[result->id].cast(result->dtype));
  return results;
}

void Program::run_step(const Node& node, const Bindings& bindings, std::vector<Tensor>& values) const {
  std::vector<Tensor> operands;
  operands.reserve(node.inputs.size());
  // A 16-bit product stays in float32 until its bias is added, so that it is rounded once, as in PyTorch.
  const bool takes_wide = node.is_view() || node.is(Function::Add);
  for (Value input : node.inputs)
    operands.push_back(takes_wide ? values[input->id] : values[input->id].cast(input->dtype));
  values[node.id] = evaluate_node(node, operands, bindings);
  for (Value input : node.inputs) {
    if (last_user_[input->id] == &node) values[input->id] = {};
  }
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, std::span<const Tensor> weights,
                             const Bindings& bindings) {
  std::vector<Tensor> results = Program(graph, weights).run(inputs, bindings);
  for (Tensor& result : results) result = result.clone();
  return results;
}

}  // namespace tensorweld::cpu
