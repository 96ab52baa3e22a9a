// Branches, loops and sizes that depend on data.
#include "export/exporter.h"

namespace tensorweld::exporting {
namespace {

onnx::Attribute graph_attribute(const char* name, onnx::Graph graph) {
  return {name, std::make_shared<const onnx::Graph>(std::move(graph))};
}

/// A graph's outputs must come from its own nodes.
onnx::ValueInfo own_output(Writer& write, onnx::ValueInfo output) {
  output.name = write.several(1, "Identity", {output.name}, {}).front();
  return output;
}

onnx::ValueInfo declare_scalar(Name name, DType dtype) {
  return {std::move(name), onnx::element_type(dtype), std::vector<onnx::Dimension>()};
}

}  // namespace

/// ONNX has no assertion, but an index out of range is an error.
void Exporter::require(const Name& holds) {
  const Name index = write_.cast(write_("Not", {holds}), DType::Bool, DType::Int64);
  checks_.push_back(write_("Gather", {write_.integers({0}), index}));
}

void Exporter::read_size(Value node) {
  Writer& w = write_;
  const Size& size = node->as<op::ReadSize>()->size;
  const Name value = w.reshape(dense(node->inputs[0]), {1});
  w.define_size(size, value);
  if (!options_.pin_edge_cases) return;
  require(w("And", {w("LessOrEqual", {w.size(size.min()), value}), w("LessOrEqual", {value, w.size(size.max())})}));
}

std::vector<Name> Exporter::branch(Value node) {
  const op::If& op = *node->as<op::If>();
  auto next = node->inputs.begin() + 1;
  const auto write_branch = [&](const char* name, const Graph& graph) {
    std::vector<Placed> inputs;
    while (inputs.size() < graph.inputs().size()) inputs.push_back(placed_[(*next++)->id]);
    Writer inner = write_.nested();
    std::vector<onnx::ValueInfo> outputs;
    for (const Name& result : Exporter(inner, options_).run(graph, inputs)) {
      outputs.push_back(own_output(inner, declare(result, op.results[outputs.size()].dtype)));
    }
    return graph_attribute(name, inner.finish({}, outputs));
  };
  const Attributes branches{write_branch("then_branch", *op.then), write_branch("else_branch", *op.otherwise)};
  std::vector<Name> results = write_.several(op.results.size(), "If", {dense(node->inputs[0])}, branches);
  for (size_t i = 0; i < results.size(); ++i) write_.learn_sizes(results[i], op.results[i].shape);
  return results;
}

std::vector<Name> Exporter::loop(Value node) {
  const op::While& op = *node->as<op::While>();
  Writer inner = write_.nested();
  std::vector<onnx::ValueInfo> inputs{declare_scalar(write_.names().claim("index"), DType::Int64),
                                      declare_scalar(write_.names().claim("condition"), DType::Bool)};
  std::vector<Name> operands{op.limit ? write_.size_value(*op.limit) : Name(), dense(node->inputs[0])};
  std::vector<Placed> placed{{inputs[0].name}};
  for (int i = 1; i < std::ssize(node->inputs); ++i) {
    Value given = node->inputs[i];
    if (i > op.carried) {
      placed.push_back(placed_[given->id]);
      continue;
    }
    operands.push_back(dense(given));
    inputs.push_back(declare(write_.names().claim("carried"), given->dtype));
    placed.push_back({inputs.back().name});
    inner.learn_sizes(inputs.back().name, op.body->inputs()[i].value->shape);
  }
  std::vector<onnx::ValueInfo> outputs;
  for (const Name& result : Exporter(inner, options_).run(*op.body, placed)) {
    outputs.push_back(own_output(inner, declare(result, op.body->outputs()[outputs.size()].value->dtype)));
  }
  std::vector<Name> results =
      write_.several(op.results.size(), "Loop", operands, {graph_attribute("body", inner.finish(inputs, outputs))});
  for (size_t i = 0; i < results.size(); ++i) write_.learn_sizes(results[i], op.results[i].shape);
  // A loop that never runs knows no shapes to stack.
  for (size_t i = op.carried; i < results.size(); ++i) results[i] = write_.reshape(results[i], op.results[i].shape);
  return results;
}

/// Each turn of a loop keeps the first box of each row that is left, and strikes out those that it hides.
/// ONNX's NonMaxSuppression would need a row of scores for every possible label.
Name Exporter::suppress(Value node) {
  const Size& rows = node->dim(0);
  const Size& count = node->inputs[1]->dim(1);
  if (count == 0) return write_.expand(write_.size_value(-1), node->shape);
  const Name labels = dense(node->inputs[1]);
  const Name threshold = dense(node->inputs[2]);
  std::array<Name, 4> edges;
  for (int i = 0; i < 4; ++i) {
    edges[i] = write_("Gather", {dense(node->inputs[0]), write_.size_value(i)}, {{"axis", int64_t{2}}});
  }
  const Name areas = write_("Mul", {write_("Sub", {edges[2], edges[0]}), write_("Sub", {edges[3], edges[1]})});

  Writer w = write_.nested();
  const std::vector<onnx::ValueInfo> inputs{declare_scalar(w.names().claim("index"), DType::Int64),
                                            declare_scalar(w.names().claim("condition"), DType::Bool),
                                            declare(w.names().claim("left"), DType::Bool)};
  const Name& left = inputs[2].name;
  const Attributes along_row{{"axis", int64_t{1}}};
  const Name first = w("ArgMax", {w.cast(left, DType::Bool, DType::Float32)}, along_row);
  const auto of_first = [&](const Name& x) { return w("GatherElements", {x, first}, along_row); };
  const auto overlap = [&](const Name& low, const Name& high) {
    return w("Relu", {w("Sub", {w("Min", {high, of_first(high)}), w("Max", {low, of_first(low)})})});
  };
  const Name shared = w("Mul", {overlap(edges[0], edges[2]), overlap(edges[1], edges[3])});
  const Name ratio = w("Div", {shared, w("Sub", {w("Add", {areas, of_first(areas)}), shared})});
  const Name is_hidden = w("And", {w("Less", {threshold, ratio}), w("Equal", {labels, of_first(labels)})});
  const Name still_left = w("And", {left, w("Not", {w("Or", {is_hidden, w("Equal", {w.iota(count), first})})})});
  const Name kept = w("Where", {of_first(left), first, w.size_value(-1)});
  const onnx::Graph body =
      w.finish(inputs, {own_output(w, inputs[1]), declare(still_left, DType::Bool), declare(kept, DType::Int64)});

  const Name is_labelled = write_("LessOrEqual", {write_.scalar(0.0, DType::Int32), labels});
  const std::vector<Name> results =
      write_.several(2, "Loop", {write_.size_value(node->dim(1)), write_.scalar(true, DType::Bool), is_labelled},
                     {graph_attribute("body", body)});
  return write_.transpose(write_.reshape(results[1], {node->dim(1), rows}), {1, 0});
}

}  // namespace tensorweld::exporting
