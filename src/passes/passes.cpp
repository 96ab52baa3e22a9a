#include "passes/passes.h"

#include "base/log.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "ops/composites.h"
#include "passes/rewrite.h"
#include "passes/segments.h"
#include "passes/subgraphs.h"

namespace tensorweld {

void PassRunner::operator()(std::string_view name, const std::function<Graph(const Graph&)>& pass) {
  const size_t before = graph_->nodes().size();
  *graph_ = pass(*graph_);
  log_debug("{}: {} nodes from {}", name, graph_->nodes().size(), before);
  verify(*graph_);
}

Graph remove_dead_nodes(const Graph& graph) {
  return rewrite(graph, [](Rewriter&, Value) -> Value { return nullptr; });
}

Graph allow_tf32(const Graph& graph, bool in_matmuls, bool in_convolutions) {
  const auto allow = [&](Rewriter& r, Value old) -> Value {
    if (!old->is<op::MatMul, op::Convolution>() || old->inputs[0]->dtype != DType::Float32) return nullptr;
    Op op = old->op;
    if (auto* matmul = std::get_if<op::MatMul>(&op)) matmul->tf32 |= in_matmuls;
    if (auto* convolution = std::get_if<op::Convolution>(&op)) convolution->tf32 |= in_convolutions;
    return r.emit(std::move(op), r.inputs_of(old), old->dtype, old->shape);
  };
  return in_every_graph(graph, [&](const Graph& each) { return rewrite(each, allow); });
}

Graph expand_composites(const Graph& graph, const std::function<bool(const Node&)>& keep, bool rounds_weights) {
  return rewrite(graph, [&](Rewriter& r, Value old) -> Value {
    return is_composite(*old) && !keep(*old) ? expand_composite(r, *old, r.inputs_of(old), rounds_weights) : nullptr;
  });
}

void optimize(Graph& graph) {
  PassRunner run(graph);
  run("simplify", simplify);
  run("fold_constants", fold_constants);
  run("simplify", simplify);
  run("recognize_activations", recognize_activations);
  run("recognize_composites", recognize_composites);
  run("propagate_layouts", propagate_layouts);
  // A normalisation over an image's channels is along the last axis only now.
  run("recognize_composites", recognize_composites);
  run("recognize_attention", recognize_attention);
  run("group_heads", group_heads);
  run("fold_scales", fold_scales);
  // A slice must not come before the node that gives its size.
  if (!has_control(graph)) run("hoist_slices", hoist_slices);
  run("merge_parallel_matmuls", merge_parallel_matmuls);
  run("fold_constants", fold_constants);
  run("simplify", simplify);
  run("remove_dead_nodes", remove_dead_nodes);
  if (log_enabled(Level::Debug)) log_debug("optimised graph:\n{}", to_string(graph));
}

}  // namespace tensorweld
