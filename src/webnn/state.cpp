#include "webnn/state.h"

#include <algorithm>
#include <cstring>

#include "compiler/compiler.h"
#include "frontend/webnn/translate.h"
#include "ops/movement.h"

namespace tensorweld::webnn {
namespace {

template <class T>
void remember(std::vector<std::weak_ptr<T>>& all, const std::shared_ptr<T>& one) {
  if (all.size() == all.capacity()) std::erase_if(all, [](const std::weak_ptr<T>& old) { return old.expired(); });
  all.push_back(one);
}

Engine compile_model(const Model& model, const Placement& placement) {
  Translator translation(model);
  Boundary boundary;
  for (const auto& [name, value] : translation.graph.inputs()) {
    boundary.input_orders.push_back(ops::axis_range(0, value->rank()));
  }
  for (const auto& [name, value] : translation.graph.outputs()) {
    boundary.output_orders.push_back(ops::axis_range(0, value->rank()));
  }
  for (const auto& [slack, text] : translation.requirements) boundary.conditions.push_back({max(slack + 1, 0), text});
  std::vector<WeightData> weights;
  for (const Bytes& bytes : translation.weights) weights.push_back({bytes->data(), false});
  try {
    return compile(std::move(translation.graph), boundary, weights, {placement});
  } catch (const Error& error) {
    throw OperationError(error.what());
  }
}

}  // namespace

Buffer::Buffer(Device device, size_t bytes) : device_(device) {
  if (!device.is_cuda()) {
    host_.resize((bytes + sizeof(Line) - 1) / sizeof(Line));
    return;
  }
  try {
    gpu_ = cuda::DeviceMemory(device.index, bytes);
  } catch (const Error& error) {
    throw OperationError(error.what());
  }
  write(std::vector<std::byte>(bytes));
}

void Buffer::write(std::span<const std::byte> source) {
  if (device_.is_cuda()) return gpu_.upload(source.data(), source.size());
  if (!source.empty()) std::memcpy(host_.data(), source.data(), source.size());
}

void Buffer::read(std::span<std::byte> destination) const {
  if (device_.is_cuda()) return gpu_.download(destination.data(), destination.size());
  if (!destination.empty()) std::memcpy(destination.data(), host_.data(), destination.size());
}

std::unique_lock<std::mutex> ContextState::enter() {
  std::unique_lock lock(mutex);
  if (lost) fail<InvalidStateError>("the context is destroyed");
  return lock;
}

void ContextState::adopt(const std::shared_ptr<TensorState>& tensor) { remember(tensors, tensor); }

void ContextState::adopt(const std::shared_ptr<GraphState>& graph) { remember(graphs, graph); }

void TensorState::check(const std::shared_ptr<ContextState>& owner) const {
  if (context != owner) fail("expected a tensor of this context, got one of another");
  if (destroyed) fail<InvalidStateError>("the tensor is destroyed");
}

void TensorState::release() {
  destroyed = true;
  buffer = {};
  values = nullptr;
}

GraphState::GraphState(Model model, std::shared_ptr<ContextState> context)
    : context_(std::move(context)), model_(std::move(model)) {
  for (const Source& source : model_->sources) {
    if (!source.bytes) inputs.emplace_back(source.operand.name(), source.operand.descriptor());
  }
  for (const auto& [name, operand] : model_->outputs) outputs.emplace_back(name, operand.descriptor());
}

const Model& GraphState::model() const {
  if (!model_) fail<InvalidStateError>("the graph is destroyed");
  return *model_;
}

Engine& GraphState::engine_for(const std::shared_ptr<ContextState>& user) {
  if (context_ && context_ != user) fail("expected a graph of this context, got one of another");
  const Placement& placement = user->placement;
  const std::tuple key{placement.backend, placement.device.is_cuda(), placement.device.index, placement.policy};
  if (const auto found = by_placement_.find(key); found != by_placement_.end()) return found->second;
  return by_placement_.emplace(key, compile_model(model(), placement)).first->second;
}

void GraphState::release() {
  model_.reset();
  by_placement_.clear();
}

}  // namespace tensorweld::webnn
