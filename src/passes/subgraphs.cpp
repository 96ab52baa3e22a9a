#include "passes/subgraphs.h"

#include <algorithm>
#include <unordered_map>

namespace tensorweld {
namespace {

/// Copies nodes into another graph, with what they need.
class Copier {
 public:
  /// Gives the copy of a node, or null if it is to be made of the copies of its operands.
  using Source = std::function<Value(Value)>;

  Copier(Graph& to, Source source) : to_(&to), source_(std::move(source)) {}

  void assign(Value node, Value copy) { copies_[node] = copy; }

  Value operator()(Value node) {
    if (const auto found = copies_.find(node); found != copies_.end()) return found->second;
    if (Value given = source_(node)) return copies_[node] = given;
    std::vector<Value> inputs;
    for (Value input : node->inputs) inputs.push_back((*this)(input));
    return copies_[node] = to_->add(node->op, std::move(inputs), node->dtype, node->shape, node->layer);
  }

  /// Copies the nodes that a call evaluates, in their order, and the outputs.
  void copy_calls(const Graph& from) {
    const Uses uses(from);
    for (Value node : from.nodes()) {
      if (node->stage == Stage::Call && uses.is_live(node)) (*this)(node);
    }
    for (const auto& [name, value] : from.outputs()) to_->add_output(name, (*this)(value));
  }

 private:
  Graph* to_;
  Source source_;
  std::unordered_map<Value, Value> copies_;
};

/// A subgraph as a graph with weights.
struct Opened {
  Graph graph;
  std::vector<Value> operands, weights;  ///< What its inputs and its weights are in the graph around it.
};

/// The first `changing` inputs are a loop's own.
Opened open(const Graph& subgraph, std::span<const Value> operands, size_t changing) {
  Opened opened;
  Copier from_outside(opened.graph, [&](Value node) -> Value {
    if (!node->is<op::Weight>()) return nullptr;
    opened.weights.push_back(node);
    return opened.graph.add_weight(node->layer, node->dtype, node->shape);
  });
  Copier from_inside(opened.graph, [](Value) -> Value { return nullptr; });
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& [name, input] = subgraph.inputs()[i];
    const bool stays = i < changing || operands[i]->stage == Stage::Call;
    if (stays) opened.operands.push_back(operands[i]);
    from_inside.assign(input,
                       stays ? opened.graph.add_input(name, input->dtype, input->shape) : from_outside(operands[i]));
  }
  from_inside.copy_calls(subgraph);
  return opened;
}

/// Makes a subgraph of what a pass made of `opened`, and appends its operands in the new graph.
Subgraph close(Rewriter& r, const Opened& opened, const Graph& graph, std::vector<Value>& operands) {
  auto closed = std::make_shared<Graph>();
  Copier to_outside(r.graph(), [&](Value node) {
    return node->is<op::Weight>() ? r[opened.weights[node->as<op::Weight>()->index]] : nullptr;
  });
  Copier to_inside(*closed, [&](Value node) -> Value {
    if (node->stage != Stage::Load) return nullptr;
    operands.push_back(to_outside(node));
    return closed->add_input(node->layer, node->dtype, node->shape);
  });
  for (size_t i = 0; i < opened.operands.size(); ++i) {
    const auto& [name, input] = graph.inputs()[i];
    operands.push_back(r[opened.operands[i]]);
    to_inside.assign(input, closed->add_input(name, input->dtype, input->shape));
  }
  to_inside.copy_calls(graph);
  return closed;
}

}  // namespace

bool has_node(const Graph& graph, const NodeTest& test) {
  return std::ranges::any_of(graph.nodes(), [&](Value node) {
    if (test(node)) return true;
    if (const auto* loop = node->as<op::While>()) return has_node(*loop->body, test);
    const auto* branch = node->as<op::If>();
    return branch != nullptr && (has_node(*branch->then, test) || has_node(*branch->otherwise, test));
  });
}

Value rewrite_subgraphs(Rewriter& r, Value old, const SubgraphPass& pass) {
  if (!old->is<op::If, op::While>()) return nullptr;
  Op op = old->op;
  std::vector<Value> operands;
  const auto replace = [&](Subgraph& subgraph, size_t changing, size_t first) {
    const Opened opened = open(*subgraph, std::span(old->inputs).subspan(first, subgraph->inputs().size()), changing);
    subgraph = close(r, opened, pass(opened.graph, opened.operands), operands);
  };
  if (auto* branch = std::get_if<op::If>(&op)) {
    const size_t second = 1 + branch->then->inputs().size();
    operands.push_back(r[old->inputs[0]]);
    replace(branch->then, 0, 1);
    replace(branch->otherwise, 0, second);
  } else {
    auto& loop = std::get<op::While>(op);
    replace(loop.body, 1 + loop.carried, 0);
  }
  return r.emit(std::move(op), std::move(operands), old->dtype, old->shape);
}

Graph in_every_graph(const Graph& graph, const std::function<Graph(const Graph&)>& pass, const NodeTest& is_closed) {
  if (std::ranges::none_of(graph.nodes(), [](Value node) { return node->is<op::If, op::While>(); })) return pass(graph);
  return pass(rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (is_closed && is_closed(old)) return nullptr;
    return rewrite_subgraphs(r, old, [&](const Graph& inner, auto) { return in_every_graph(inner, pass, is_closed); });
  }));
}

}  // namespace tensorweld
