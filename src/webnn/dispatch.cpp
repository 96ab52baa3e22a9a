// Running a graph on a context.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/format.h"
#include "webnn/state.h"

namespace tensorweld::webnn {
namespace {

using Port = MLGraph::Descriptors::value_type;

/// One call's hold on a context and on a graph, and its tensors as the engine sees them.
class Run {
 public:
  Run(const std::shared_ptr<ContextState>& context, const MLGraph& graph)
      : timeline_(context->enter()),
        lock_(graph.state().mutex),
        graph_(graph.state()),
        engine_(graph_.engine_for(context)) {
    views_.reserve(graph_.inputs.size() + graph_.outputs.size());
  }

  Engine& engine() const { return engine_; }

  /// Adds the next input, or after those the next output. `shape` must outlive the run.
  void add(Type type, const MLIntegers& shape, void* data) {
    const bool is_input = views_.size() < graph_.inputs.size();
    const size_t index = is_input ? views_.size() : views_.size() - graph_.inputs.size();
    const auto& [name, expected] = (is_input ? graph_.inputs : graph_.outputs)[index];
    const auto fits = [](const MLDimension& dimension, int64_t size) {
      return dimension.isDynamic() ? size >= 0 && size <= dimension.size : size == dimension.size;
    };
    if (type != expected.dataType || !std::ranges::equal(expected.shape, shape, fits)) {
      std::string bounds;
      for (const MLDimension& dimension : expected.shape) {
        if (dimension.isDynamic()) bounds += formatted(", {} at most {}", dimension.name, dimension.size);
      }
      fail("{} '{}': expected {}{}, got {} {}", is_input ? "input" : "output", name, describe(expected), bounds,
           name_of(type), shape);
    }
    const TensorInfo& info = (is_input ? engine().inputs() : engine().outputs())[index];
    views_.push_back({data, info.dtype, is_packed(type) ? *info.fixed_shape : shape, engine().device()});
  }

  /// Checks the inputs, and gives the shapes of the outputs.
  std::vector<MLIntegers> add(std::span<const MLContext::HostInput> inputs) {
    if (inputs.size() != graph_.inputs.size()) fail("expected {} inputs, got {}", graph_.inputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) add(graph_.inputs[i].second.dataType, inputs[i].shape, nullptr);
    std::vector<MLIntegers> shapes = output_shapes();
    for (size_t i = 0; i < shapes.size(); ++i) {
      const MLOperandDescriptor& output = graph_.outputs[i].second;
      if (is_packed(output.dataType)) shapes[i] = fixed_sizes(output.shape);
    }
    return shapes;
  }

  /// Points the `index`th tensor at host memory, after checking its length.
  void point_at_host(size_t index, const Port& port, std::span<const std::byte> memory) {
    TensorView& view = views_[index];
    const size_t expected = byte_length(type_of(view.dtype), view.shape);
    if (memory.size() != expected) fail("expected {} bytes for '{}', got {}", expected, port.first, memory.size());
    view.data = const_cast<std::byte*>(memory.data());
    view.device = {};
  }

  std::vector<MLIntegers> output_shapes() const {
    try {
      return engine().output_shapes(inputs());
    } catch (const Error& error) {
      throw TypeError(error.what());
    }
  }

  void launch() {
    try {
      engine().run(inputs(), outputs());
    } catch (const Error& error) {
      // The engine checks how dynamic dimensions relate. Telling that from a failure costs nothing on a good call.
      if (!std::ranges::equal(output_shapes(), outputs(), std::ranges::equal, {}, &TensorView::shape)) {
        throw TypeError(error.what());
      }
      throw OperationError(error.what());
    }
  }

 private:
  std::span<const TensorView> inputs() const { return std::span(views_).first(graph_.inputs.size()); }
  std::span<const TensorView> outputs() const { return std::span(views_).subspan(graph_.inputs.size()); }

  std::unique_lock<std::mutex> timeline_;
  std::lock_guard<std::mutex> lock_;
  GraphState& graph_;
  Engine& engine_;
  std::vector<TensorView> views_;
};

void check_names(std::string_view role, const MLGraph::Descriptors& ports, const MLNamedTensors& tensors) {
  if (ports.size() == tensors.size() &&
      std::ranges::all_of(ports, [&](const Port& port) { return tensors.contains(port.first); })) {
    return;
  }
  const auto names = [](const auto& pairs) {
    std::vector<std::string> all;
    for (const auto& [name, value] : pairs) all.push_back(name);
    return all;
  };
  fail("dispatch: expected the {} {}, got {}", role, names(ports), names(tensors));
}

}  // namespace

void MLContext::dispatch(const MLGraph& graph, const MLNamedTensors& inputs, const MLNamedTensors& outputs) {
  Run run(state_, graph);
  check_names("inputs", graph.inputs(), inputs);
  check_names("outputs", graph.outputs(), outputs);
  std::vector<const TensorState*> seen;
  const auto add = [&](const std::string& name, const MLTensor& tensor, bool written) {
    TensorState& state = *tensor.state_;
    state.check(state_);
    if (state.constant) fail("dispatch: expected a tensor that is not constant for '{}'", name);
    if (written && std::ranges::count(seen, &state) != 0) {
      fail("dispatch: expected a tensor of its own for the output '{}', got one that the call already uses", name);
    }
    seen.push_back(&state);
    run.add(state.descriptor.dataType, state.descriptor.shape, state.buffer.data());
  };
  for (const auto& [name, descriptor] : graph.inputs()) add(name, inputs.at(name), false);
  for (const auto& [name, descriptor] : graph.outputs()) add(name, outputs.at(name), true);
  run.launch();
}

std::vector<MLIntegers> MLContext::outputShapes(const MLGraph& graph, std::span<const HostInput> inputs) {
  return Run(state_, graph).add(inputs);
}

void MLContext::compute(const MLGraph& graph, std::span<const HostInput> inputs,
                        std::span<const std::span<std::byte>> outputs) {
  Run run(state_, graph);
  const std::vector<MLIntegers> shapes = run.add(inputs);
  if (outputs.size() != shapes.size()) fail("expected {} outputs, got {}", shapes.size(), outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) run.point_at_host(i, graph.inputs()[i], inputs[i].data);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = graph.outputs()[i];
    run.add(port.second.dataType, shapes[i], nullptr);
    run.point_at_host(inputs.size() + i, port, outputs[i]);
  }
  run.launch();
}

Report MLContext::report(const MLGraph& graph) { return Run(state_, graph).engine().report(); }

}  // namespace tensorweld::webnn
