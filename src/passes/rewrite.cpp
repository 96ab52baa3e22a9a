#include "passes/rewrite.h"

#include "base/error.h"

namespace tensorweld {

std::vector<Value> Rewriter::inputs_of(Value old) const {
  std::vector<Value> inputs;
  inputs.reserve(old->inputs.size());
  for (Value input : old->inputs) inputs.push_back((*this)[input]);
  return inputs;
}

Value Rewriter::ahead(Value old) {
  if (replacements_[old->id] == nullptr) {
    for (Value input : old->inputs) ahead(input);
    replacements_[old->id] = graph().add(old->op, inputs_of(old), old->dtype, old->shape, old->layer);
  }
  return replacements_[old->id];
}

Graph rewrite(const Graph& graph, const Rewriter::Rule& rule) {
  Graph result;
  Rewriter rewriter(graph, result);
  for (const auto& [name, old] : graph.inputs()) {
    rewriter.replacements_[old->id] = result.add_input(name, old->dtype, old->shape);
  }
  for (const auto& [name, old] : graph.weights()) {
    rewriter.replacements_[old->id] = result.add_weight(name, old->dtype, old->shape);
  }
  for (Value old : graph.nodes()) {
    if (old->is<op::Input, op::Weight>() || !rewriter.uses().is_live(old)) continue;
    rewriter.set_layer(old->layer);
    Value replacement = rule(rewriter, old);
    if (replacement == nullptr) replacement = rewriter.emit(old->op, rewriter.inputs_of(old), old->dtype, old->shape);
    if (replacement->dtype != old->dtype || replacement->shape != old->shape) {
      throw InternalError("a rewrite turned {} {} into {} {} in '{}'", old->dtype, to_string(old->shape),
                          replacement->dtype, to_string(replacement->shape), old->layer);
    }
    rewriter.replacements_[old->id] = replacement;
  }
  for (const auto& [name, old] : graph.outputs()) result.add_output(name, rewriter[old]);
  for (const auto& [input, value] : graph.updates()) result.add_update(rewriter[input], rewriter[value]);
  return result;
}

}  // namespace tensorweld
