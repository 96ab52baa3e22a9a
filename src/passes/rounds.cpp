#include "passes/rounds.h"

#include <algorithm>
#include <ranges>

namespace tensorweld {
namespace {

using Names = std::set<std::string>;

void add_mentions(Names& names, const Node& node) {
  const auto add = [&](const Size& size) { add_names(names, {&size, 1}); };
  const auto add_graph = [&](const Subgraph& graph) {
    for (Value inner : graph->nodes()) add_mentions(names, *inner);
  };
  add_names(names, node.shape);
  for (const Port& result : node.results()) add_names(names, result.shape);
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.size; }) add(op.size);
        if constexpr (requires { op.start; }) add(op.start);
        if constexpr (requires { op.before; }) add(op.before);
        if constexpr (requires { op.holds; }) add(op.holds);
        if constexpr (requires { op.limit; }) add(op.limit.value_or(0));
        if constexpr (requires { op.body; }) add_graph(op.body);
        if constexpr (requires { op.then; }) std::ranges::for_each(std::array{op.then, op.otherwise}, add_graph);
        if constexpr (requires { op.window; }) {
          add_names(names, op.window.pad_before);
          add_names(names, op.window.pad_after);
        }
        if constexpr (requires { op.grid; }) {
          add_names(names, op.grid);
          for (const auto& scalar : op.scalars) {
            if (const auto* size = std::get_if<Size>(&scalar)) add(*size);
          }
        }
      },
      node.op);
}

/// By node: its operands, and the nodes that define the sizes which it mentions.
std::vector<std::vector<Value>> find_needs(const Graph& graph, const Names& known) {
  std::vector<std::vector<Value>> needs;
  std::map<std::string, Value> definers;
  for (Value node : graph.nodes()) {
    Names names;
    add_mentions(names, *node);
    needs.push_back(node->inputs);
    for (const std::string& name : names) {
      if (const auto found = definers.find(name); found != definers.end()) {
        needs.back().push_back(found->second);
      } else if (node->is<op::ReadSize, op::If, op::While>() && !known.contains(name)) {
        definers.emplace(name, node);
      }
    }
  }
  return needs;
}

}  // namespace

void add_names(std::set<std::string>& names, std::span<const Size> shape) {
  for (const Size& size : shape) {
    for (const Size& symbol : size.symbols()) names.insert(symbol.to_string());
  }
}

std::vector<Round> find_rounds(const Graph& graph, const std::set<std::string>& known) {
  const std::vector<std::vector<Value>> needs = find_needs(graph, known);
  std::vector<bool> is_needed(needs.size());
  for (Value result : graph.results()) is_needed[result->id] = true;
  for (Value node : std::views::reverse(graph.nodes())) {
    if (node->is<op::Require>()) is_needed[node->id] = true;
    if (!is_needed[node->id]) continue;
    for (Value need : needs[node->id]) is_needed[need->id] = true;
  }

  std::vector<Round> rounds(1);
  std::vector<size_t> ready(needs.size());  // The first round in which what it gives can be used.
  for (Value node : graph.nodes()) {
    if (!is_needed[node->id]) continue;
    size_t& round = ready[node->id];
    for (Value need : needs[node->id]) round = std::max(round, ready[need->id]);
    if (node->is<op::Require>()) {
      rounds[round].requirements.push_back(node);
    } else if (node->is_control()) {
      rounds[round++].controls.push_back(node);
      rounds.resize(std::max(rounds.size(), round + 1));
    }
  }
  return rounds;
}

}  // namespace tensorweld
