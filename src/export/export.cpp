// A graph's boundary, the order of its nodes, and the layouts between them.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "export/exporter.h"
#include "ir/printer.h"
#include "passes/passes.h"

namespace tensorweld {
namespace exporting {
namespace {

/// The first with Gelu, and the last that every TensorRT 10 reads.
constexpr int64_t kOpset = 20;
constexpr int64_t kIrVersion = 9;

Order or_own(Order order, int rank) {
  if (!order.empty()) return order;
  order.resize(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order order_of(const std::vector<Order>& orders, size_t index, Value value) {
  return or_own(index < orders.size() ? orders[index] : Order(), value->rank());
}

Shape as_declared(Value value, const Order& order) {
  Shape shape;
  for (const int axis : inverse(order)) shape.push_back(value->dim(axis));
  return shape;
}

onnx::ValueInfo declare_port(Name name, DType dtype, const Shape& shape) {
  std::vector<onnx::Dimension> dimensions;
  for (const Size& size : shape) {
    dimensions.push_back(size.is_constant() ? onnx::Dimension(size.value()) : onnx::Dimension(size.to_string()));
  }
  return {std::move(name), onnx::element_type(dtype), std::move(dimensions)};
}

}  // namespace

Order inverse(const Order& order) {
  Order places(order.size());
  for (size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<int>(i);
  return places;
}

DType Exporter::held(DType dtype) const {
  switch (dtype) {
    case DType::Int8:
    case DType::UInt8:
    case DType::Int16:
    case DType::UInt16: return DType::Int32;
    case DType::UInt32:
    case DType::UInt64: return DType::Int64;
    case DType::Float8: return DType::Float32;
    default: return options_.widen_floats ? compute_type(dtype) : dtype;
  }
}

Name Exporter::wrap(const Name& x, DType dtype) {
  if (!is_integer(dtype) || dtype == DType::UInt64) return x;
  return write_.cast(write_.cast(x, held(dtype), dtype), dtype, held(dtype));
}

Name Exporter::in_order(Value value, Order order) {
  const Placed& placed = placed_[value->id];
  order = inverse(or_own(order, value->rank()));
  for (int& axis : order) axis = placed.order[axis];
  return write_.transpose(placed.name, order);
}

Name Exporter::compact(Value value, const Order& order) {
  if (!value->is<op::Broadcast>()) return in_order(value, order);
  Value source = value;
  while (source->is<op::Broadcast>()) source = source->inputs[0];
  if (source->rank() == 0 || std::ranges::is_sorted(order)) return dense(source);
  if (source->rank() == value->rank()) return in_order(source, order);
  Shape shape = source->shape;
  shape.insert(shape.begin(), value->rank() - source->rank(), 1);
  return write_.transpose(write_.reshape(dense(source), shape), inverse(order));
}

Placed Exporter::emit(Value node) {
  Value x = node->inputs.empty() ? nullptr : node->inputs[0];
  if (const auto* constant = node->as<op::Constant>()) {
    const Name name =
        write_.initializer("constant", node->dtype, evaluate(node->shape, {}), SharedBytes(constant->bytes));
    return {write_.cast(name, node->dtype, held(node->dtype))};
  }
  if (node->is<op::Iota>()) return {write_.iota(node->dim(0))};
  if (const auto* value = node->as<op::SizeValue>()) return {write_.size_value(value->size)};
  if (node->is<op::Map>()) return map(node);
  if (node->is<op::Cast>()) return cast(node);

  if (node->is<op::Reshape>()) return {write_.reshape(dense(x), node->shape)};
  if (const auto* transpose = node->as<op::Transpose>()) {
    Placed placed{placed_[x->id].name};
    for (const int axis : transpose->order) placed.order.push_back(placed_[x->id].order[axis]);
    return placed;
  }
  if (node->is<op::Broadcast>()) {
    // ONNX Runtime drops an Expand whose only effect is to take an axis from 1 to 0.
    return {write_.expand(node->elements() == 0 ? write_.scalar(0.0, held(node->dtype)) : compact(node), node->shape)};
  }
  if (node->is<op::Slice>()) return {slice(node)};
  if (const auto* concat = node->as<op::Concat>()) {
    std::vector<Name> parts;
    for (Value part : node->inputs) parts.push_back(dense(part));
    return {write_("Concat", parts, {{"axis", int64_t{concat->axis}}})};
  }
  if (node->is<op::Pad>()) return {pad(node)};
  if (const auto* op = node->as<op::Unfold>()) return {unfold(x, dense(node->inputs[1]), op->window, node->shape)};
  if (node->is<op::Gather>()) return {gather(node)};
  if (node->is<op::Scatter>()) return {scatter(node)};
  if (node->is<op::Sort>()) return {sort(node)};

  if (const auto* op = node->as<op::Reduce>()) {
    return {reduce(op->reduction, x->dtype, dense(x), {op->axes.begin(), op->axes.end()}, /*keep_axes=*/true)};
  }
  if (node->is<op::Scan>()) return {scan(node)};
  if (node->is<op::MatMul>()) return {matmul(node)};
  if (node->is<op::Convolution>()) return convolution(node);
  if (node->is<op::WindowReduce>()) return window_reduce(node);
  if (node->is<op::Softmax>()) return {softmax(node)};
  if (node->is<op::Normalize>()) return {normalize(node)};
  if (node->is<op::Attention>()) return {attention(node)};

  if (node->is<op::Suppress>()) return {suppress(node)};
  if (node->is<op::ReadSize>()) {
    read_size(node);
    return placed_[x->id];
  }
  if (const auto* result = node->as<op::Result>()) return {results_.at(x).at(result->index)};
  if (const auto* op = node->as<op::Require>()) {
    require(write_("Not", {write_("Equal", {write_.size(op->holds), write_.size(0)})}));
  } else if (node->is<op::If, op::While>()) {
    results_[node] = node->is<op::If>() ? branch(node) : loop(node);
  } else {
    throw UserError("ONNX has no operator for the {} of '{}'", name_of(*node), node->layer);
  }
  return {};
}

std::vector<Name> Exporter::run(const Graph& given, std::span<const Placed> inputs, std::span<const Name> weights,
                                std::span<const Order> orders) {
  const Graph graph = expand_composites(given, [](const Node& node) { return !node.is<op::Moments>(); });
  placed_.resize(graph.nodes().size());
  for (Value node : graph.nodes()) {
    write_.set_layer(node->layer);
    Placed placed = node->is<op::Input>()    ? inputs[node->as<op::Input>()->index]
                    : node->is<op::Weight>() ? Placed{weights[node->as<op::Weight>()->index]}
                                             : emit(node);
    placed_[node->id] = {placed.name, or_own(placed.order, node->rank())};
  }
  write_.set_layer({});
  std::vector<Name> results;
  for (Value result : graph.results())
    results.push_back(in_order(result, orders.empty() ? Order() : orders[results.size()]));
  // Engines drop what no output depends on.
  for (const Name& zero : results.empty() ? std::vector<Name>() : checks_) {
    const Name shape = write_("Add", {write_("Shape", {results[0]}), zero});
    results[0] = write_("Reshape", {results[0], shape}, {{"allowzero", int64_t{1}}});
  }
  return results;
}

}  // namespace exporting

onnx::Model export_onnx(const Graph& graph, std::span<const SharedBytes> weights, const ExportOptions& options) {
  using namespace exporting;
  Names names;
  Writer write(names);
  Exporter exporter(write, options);

  // Ports are named first, so that they get the names that they ask for.
  std::vector<onnx::ValueInfo> inputs;
  std::vector<onnx::ValueInfo> outputs;
  std::vector<Order> output_orders;
  for (const auto& [name, value] : graph.inputs()) {
    const Shape shape = as_declared(value, order_of(options.input_orders, inputs.size(), value));
    inputs.push_back(declare_port(names.claim(name), value->dtype, shape));
  }
  const auto add_output = [&](const std::string& name, Value value, const Order& order) {
    outputs.push_back(declare_port(names.claim(name), value->dtype, as_declared(value, order)));
    output_orders.push_back(order);
  };
  for (const auto& [name, value] : graph.outputs()) {
    add_output(name, value, order_of(options.output_orders, outputs.size(), value));
  }
  for (const auto& [input, value] : graph.updates()) {
    const int index = input->as<op::Input>()->index;
    add_output(inputs[index].name + ".updated", value, order_of(options.input_orders, index, value));
  }

  std::vector<Placed> placed;
  for (const auto& [wanted, value] : graph.inputs()) {
    const Order order = order_of(options.input_orders, placed.size(), value);
    const Name& name = inputs[placed.size()].name;
    write.learn_sizes(name, as_declared(value, order));
    placed.push_back({write.cast(name, value->dtype, exporter.held(value->dtype)), order});
  }
  std::vector<Name> stored;
  for (const auto& [wanted, value] : graph.weights()) {
    const Name name = write.initializer(wanted, value->dtype, evaluate(value->shape, {}), weights[stored.size()]);
    stored.push_back(write.cast(name, value->dtype, exporter.held(value->dtype)));
  }

  const std::vector<Name> results = exporter.run(graph, placed, stored, output_orders);
  const std::vector<Value> values = graph.results();
  for (size_t i = 0; i < results.size(); ++i) {
    const DType dtype = values[i]->dtype;
    const Name result = write.cast(results[i], exporter.held(dtype), dtype);
    write.add_node("Identity", {result}, {outputs[i].name}, {});
  }
  return {.ir_version = kIrVersion,
          .opsets = {{"", kOpset}},
          .producer_name = "tensorweld",
          .graph = write.finish(std::move(inputs), std::move(outputs))};
}

}  // namespace tensorweld
