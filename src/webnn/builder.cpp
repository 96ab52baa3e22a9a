// The builder's sources and its result.
#include "frontend/webnn/recorder.h"
#include "webnn/state.h"

namespace tensorweld::webnn {

MLGraphBuilder::MLGraphBuilder() : recorder_(std::make_unique<Recorder>()) {}

MLGraphBuilder::MLGraphBuilder(const MLContext& context) : MLGraphBuilder() {
  const auto timeline = context.state_->enter();
  context_ = context.state_;
}

MLGraphBuilder::MLGraphBuilder(MLGraphBuilder&&) noexcept = default;
MLGraphBuilder& MLGraphBuilder::operator=(MLGraphBuilder&&) noexcept = default;
MLGraphBuilder::~MLGraphBuilder() = default;

Recorder& MLGraphBuilder::recorder() const {
  if (!recorder_) fail<InvalidStateError>("the builder has built its graph: make a new one for another graph");
  if (context_ && context_->lost) fail<InvalidStateError>("the context is destroyed");
  return *recorder_;
}

MLOperand MLGraphBuilder::input(std::string name, const MLOperandDescriptor& descriptor) {
  return recorder().input(std::move(name), descriptor);
}

MLOperand MLGraphBuilder::constant(const MLOperandDescriptor& descriptor, std::span<const std::byte> buffer) {
  return recorder().constant(descriptor, std::make_shared<std::vector<std::byte>>(buffer.begin(), buffer.end()));
}

MLOperand MLGraphBuilder::constant(MLOperandDataType dataType, MLNumber value) {
  return constant({dataType, {}}, bytes_of(value, dataType));
}

MLOperand MLGraphBuilder::constant(const MLTensor& tensor) {
  const TensorState& state = *tensor.state_;
  const auto timeline = state.context->enter();
  state.check(context_ ? context_ : state.context);
  if (!state.constant) fail("constant: expected a constant tensor, got one that can change");
  const MLIntegers& shape = state.descriptor.shape;
  return recorder().constant({state.descriptor.dataType, {shape.begin(), shape.end()}}, state.values);
}

std::vector<MLOperand> MLGraphBuilder::apply(Operation operation) { return recorder().apply(std::move(operation)); }

MLOperand MLGraphBuilder::single(Operation operation) { return apply(std::move(operation)).front(); }

MLGraph MLGraphBuilder::build(const MLNamedOperands& outputs) {
  const auto graph = std::make_shared<GraphState>(recorder().model(outputs), context_);
  if (context_) {
    graph->engine_for(context_);
    const auto timeline = context_->enter();
    context_->adopt(graph);
  }
  recorder_.reset();
  return MLGraph(graph);
}

MLGraph MLGraphBuilder::snapshot(const MLNamedOperands& outputs) const {
  return MLGraph(std::make_shared<GraphState>(recorder().model(outputs), nullptr));
}

const MLGraph::Descriptors& MLGraph::inputs() const { return state_->inputs; }

const MLGraph::Descriptors& MLGraph::outputs() const { return state_->outputs; }

size_t MLGraph::operandCount() const {
  const std::lock_guard lock(state_->mutex);
  size_t count = state_->model().sources.size();
  for (const Operation& operation : state_->model().operations) count += operation.results.size();
  return count;
}

size_t MLGraph::operationCount() const {
  const std::lock_guard lock(state_->mutex);
  return state_->model().operations.size();
}

void MLGraph::destroy() {
  const std::lock_guard lock(state_->mutex);
  state_->release();
}

}  // namespace tensorweld::webnn
