// A context's device and its tensors.
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/backends.h"
#include "frontend/webnn/recorder.h"
#include "frontend/webnn/rules.h"
#include "webnn/state.h"

namespace tensorweld::webnn {
namespace {

Placement place(const MLContextOptions& options) {
  const std::string& preference = options.powerPreference;
  if (preference != "default" && preference != "high-performance" && preference != "low-power") {
    fail("expected the power preference default, high-performance or low-power, got '{}'", preference);
  }
  try {
    if (options.accelerated || !suits(options.backend, {}))
      return with_final_device(choose_placement(options.backend, std::nullopt));
    Placement placement = choose_placement(options.backend, Device());
    placement.reason = "the context was asked not to be accelerated";
    return placement;
  } catch (const Error& error) {
    throw OperationError(error.what());
  }
}

/// A tensor may be empty, as a dynamic dimension may be 0.
size_t checked_length(Type type, const MLIntegers& shape) {
  MLShape dimensions;
  for (const int64_t size : shape) dimensions.emplace_back(size == 0 ? 1 : size);
  check_shape(dimensions);
  return byte_length(type, shape);
}

void check_length(const MLTensorDescriptor& descriptor, size_t bytes) {
  const size_t expected = byte_length(descriptor.dataType, descriptor.shape);
  if (bytes != expected) {
    fail("expected {} bytes for a tensor of {} {}, got {}", expected, name_of(descriptor.dataType), descriptor.shape,
         bytes);
  }
}

/// The bytes that a tensor needs to take on `shape`.
size_t length_for(const TensorState& tensor, const MLIntegers& shape) {
  if (tensor.constant) fail<InvalidStateError>("a constant tensor keeps its shape");
  return checked_length(tensor.descriptor.dataType, shape);
}

}  // namespace

MLOperandDataType MLTensor::dataType() const { return state_->descriptor.dataType; }
bool MLTensor::readable() const { return state_->descriptor.readable; }
bool MLTensor::writable() const { return state_->descriptor.writable; }
bool MLTensor::constant() const { return state_->constant; }

MLIntegers MLTensor::shape() const {
  const std::lock_guard timeline(state_->context->mutex);
  return state_->descriptor.shape;
}

void MLTensor::destroy() {
  const std::lock_guard timeline(state_->context->mutex);
  state_->release();
}

MLContext::MLContext(const MLContextOptions& options) : state_(std::make_shared<ContextState>()) {
  state_->placement = place(options);
}

bool MLContext::accelerated() const { return state_->placement.device.is_cuda(); }
std::string MLContext::backend() const { return first_backend(state_->placement).value_or(state_->placement.backend); }
const std::string& MLContext::reason() const { return state_->placement.reason; }
MLOpSupportLimits MLContext::opSupportLimits() const { return support_limits(); }
bool MLContext::lost() const { return state_->lost; }

MLTensor MLContext::createTensor(const MLTensorDescriptor& descriptor) {
  const auto timeline = state_->enter();
  const auto tensor = std::make_shared<TensorState>(TensorState{state_, descriptor});
  tensor->buffer = Buffer(state_->placement.device, checked_length(descriptor.dataType, descriptor.shape));
  state_->adopt(tensor);
  return MLTensor(tensor);
}

MLTensor MLContext::createConstantTensor(const MLOperandDescriptor& descriptor, std::span<const std::byte> inputData) {
  const auto timeline = state_->enter();
  check_contents(descriptor, inputData.size());
  const auto tensor =
      std::make_shared<TensorState>(TensorState{state_, {descriptor.dataType, fixed_sizes(descriptor.shape)}, true});
  tensor->values = std::make_shared<std::vector<std::byte>>(inputData.begin(), inputData.end());
  state_->adopt(tensor);
  return MLTensor(tensor);
}

void MLContext::writeTensor(const MLTensor& tensor, std::span<const std::byte> inputData) {
  const auto timeline = state_->enter();
  tensor.state_->check(state_);
  if (!tensor.writable()) fail<InvalidStateError>("the tensor is not writable");
  check_length(tensor.state_->descriptor, inputData.size());
  tensor.state_->buffer.write(inputData);
}

void MLContext::readTensor(const MLTensor& tensor, std::span<std::byte> outputData) {
  const auto timeline = state_->enter();
  tensor.state_->check(state_);
  if (!tensor.readable()) fail<InvalidStateError>("the tensor is not readable");
  check_length(tensor.state_->descriptor, outputData.size());
  tensor.state_->buffer.read(outputData);
}

std::vector<std::byte> MLContext::readTensor(const MLTensor& tensor) {
  std::vector<std::byte> bytes(byte_length(tensor.dataType(), tensor.shape()));
  readTensor(tensor, bytes);
  return bytes;
}

void MLContext::resizeTensor(const MLTensor& tensor, const MLIntegers& shape) {
  const auto timeline = state_->enter();
  TensorState& state = *tensor.state_;
  state.check(state_);
  const size_t bytes = length_for(state, shape);
  if (bytes > state.buffer.size()) state.buffer = Buffer(state_->placement.device, bytes);
  state.descriptor.shape = shape;
}

void MLContext::setTensorCapacity(const MLTensor& tensor, const MLIntegers& maxShape) {
  const auto timeline = state_->enter();
  TensorState& state = *tensor.state_;
  state.check(state_);
  const size_t bytes = length_for(state, maxShape);
  if (bytes <= state.buffer.size()) return;
  std::vector<std::byte> contents(state.buffer.size());
  state.buffer.read(contents);
  state.buffer = Buffer(state_->placement.device, bytes);
  state.buffer.write(contents);
}

void MLContext::destroy() {
  const std::lock_guard timeline(state_->mutex);
  state_->lost = true;
  for (const auto& weak : std::exchange(state_->graphs, {})) {
    if (const auto graph = weak.lock()) MLGraph(graph).destroy();
  }
  for (const auto& weak : std::exchange(state_->tensors, {})) {
    if (const auto tensor = weak.lock()) tensor->release();
  }
}

}  // namespace tensorweld::webnn
