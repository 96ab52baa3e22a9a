#include <algorithm>
#include <ranges>

#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace tensorweld {
namespace {

struct Cut {
  op::Slice slice;
  Size count;
  bool operator==(const Cut&) const = default;
};

/// How many leading operands are cut when a node's result is cut along `axis`; 0 if it cannot be.
size_t operands_to_cut(const Node& node, int axis) {
  if (node.is_elementwise()) return node.inputs.size();
  const bool works_by_row = node.is<op::Normalize>() || (node.is<op::MatMul>() && node.inputs[1]->rank() == 2);
  return works_by_row && axis < node.rank() - 1 ? 1 : 0;
}

/// For each node that can compute a part of itself, the part, if all its users need the same one.
std::vector<std::optional<Cut>> find_cuts(const Graph& graph) {
  const Uses uses(graph);
  std::vector<std::optional<Cut>> cuts(graph.nodes().size());
  const auto needed = [&](Value node, Value user) -> std::optional<Cut> {
    if (const auto* slice = user->as<op::Slice>()) {
      const Size& count = user->dim(slice->axis);
      return count.typical() * 2 <= node->dim(slice->axis).typical() ? std::optional(Cut{*slice, count}) : std::nullopt;
    }
    const std::optional<Cut>& cut = cuts[user->id];
    if (!cut) return std::nullopt;
    const auto whole = std::span(user->inputs).subspan(operands_to_cut(*user, cut->slice.axis));
    return std::ranges::find(whole, node) == whole.end() ? cut : std::nullopt;
  };
  for (Value node : std::views::reverse(graph.nodes())) {
    const std::vector<Value>& users = uses.users(node);
    if (users.empty() || uses.is_result(node) || node->stage != Stage::Call) continue;
    const std::optional<Cut> cut = needed(node, users[0]);
    if (cut && operands_to_cut(*node, cut->slice.axis) > 0 &&
        std::ranges::all_of(users, [&](Value user) { return needed(node, user) == cut; })) {
      cuts[node->id] = cut;
    }
  }
  return cuts;
}

}  // namespace

Graph hoist_slices(const Graph& graph) {
  const std::vector<std::optional<Cut>> cuts = find_cuts(graph);
  std::vector<Value> parts(graph.nodes().size());
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    if (old->is<op::Slice>()) return parts[old->inputs[0]->id];
    if (!cuts[old->id]) return nullptr;
    const auto& [slice, count] = *cuts[old->id];
    std::vector<Value> inputs = r.inputs_of(old);
    for (size_t i = 0; i < operands_to_cut(*old, slice.axis); ++i) {
      Value part = parts[old->inputs[i]->id];
      inputs[i] = part != nullptr ? part : views::slice(r, inputs[i], slice.axis, slice.start, count, slice.step);
    }
    Shape shape = old->shape;
    shape[slice.axis] = count;
    parts[old->id] = r.emit(old->op, std::move(inputs), old->dtype, std::move(shape));
    return nullptr;
  });
}

}  // namespace tensorweld
