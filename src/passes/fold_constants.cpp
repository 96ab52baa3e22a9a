#include <algorithm>

#include "backend/cpu/evaluate.h"
#include "ops/composites.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace tensorweld {
namespace {

/// Larger values are computed at load instead of being stored in the graph.
constexpr int64_t kMostElements = 1 << 16;

/// The values of the small nodes that depend on constants alone, by node.
std::vector<std::optional<cpu::Tensor>> evaluate_small_constants(const Graph& graph) {
  const Uses uses(graph);
  Graph constants;
  std::vector<Value> copies(graph.nodes().size());
  std::vector<int> wanted;
  for (Value node : graph.nodes()) {
    if (node->stage != Stage::Compile || !uses.is_live(node) || is_composite(*node)) continue;
    std::vector<Value> inputs;
    for (Value input : node->inputs) inputs.push_back(copies[input->id]);
    if (node->elements().value() > kMostElements || std::ranges::count(inputs, nullptr) != 0) continue;
    copies[node->id] = constants.add(node->op, std::move(inputs), node->dtype, node->shape, node->layer);
    if (node->is<op::Iota, op::Broadcast, op::Reshape, op::Transpose>() || uniform_value(node)) continue;
    constants.add_output({}, copies[node->id]);
    wanted.push_back(node->id);
  }
  std::vector<cpu::Tensor> results = cpu::evaluate(constants, {});
  std::vector<std::optional<cpu::Tensor>> values(graph.nodes().size());
  for (size_t i = 0; i < wanted.size(); ++i) values[wanted[i]] = std::move(results[i]);
  return values;
}

/// For each node, whether it is integer arithmetic on positions, which a kernel does faster than it reads memory.
std::vector<bool> find_index_arithmetic(const Graph& graph) {
  std::vector<bool> found(graph.nodes().size());
  for (Value node : graph.nodes()) {
    const auto is_cheap = [&](Value input) { return found[input->id] || uniform_value(input); };
    const bool is_simple = node->is_view() || (node->is_elementwise() && !is_float(node->dtype));
    found[node->id] = node->is<op::Iota>() || (is_simple && std::ranges::all_of(node->inputs, is_cheap));
  }
  return found;
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  const std::vector<std::optional<cpu::Tensor>> values = evaluate_small_constants(graph);
  const std::vector<bool> is_index_arithmetic = find_index_arithmetic(graph);
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (!values[old->id]) return nullptr;
    std::vector<std::byte> bytes = values[old->id]->bytes();
    const int size = byte_size(old->dtype);
    if (!bytes.empty() && std::equal(bytes.begin() + size, bytes.end(), bytes.begin())) {
      return views::broadcast(r, r.constant(old->dtype, {}, {bytes.begin(), bytes.begin() + size}), old->shape);
    }
    return is_index_arithmetic[old->id] ? nullptr : r.constant(old->dtype, old->shape, std::move(bytes));
  });
}

}  // namespace tensorweld
