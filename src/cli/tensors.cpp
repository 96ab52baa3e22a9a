#include "cli/tensors.h"

#include <algorithm>
#include <random>
#include <utility>

#include "backend/cpu/tensor.h"

namespace tensorweld::cli {

HostTensor random_tensor(const TensorInfo& info, const std::vector<int64_t>& shape) {
  const size_t count = byte_count(info.dtype, shape) / byte_size(info.dtype);
  std::seed_seq seed(info.name.begin(), info.name.end());
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    value = is_float(info.dtype) ? static_cast<float>(random()) * 0x1p-31F - 1 : static_cast<float>(random() % 2);
  }
  const cpu::Tensor tensor = cpu::Tensor::borrow(DType::Float32, shape, values.data()).cast(info.dtype);
  return {info.name, info.dtype, shape, SharedBytes(tensor.bytes())};
}

Feed::Feed(Engine& engine, const std::vector<HostTensor>& inputs)
    : engine_(engine),
      inputs_(inputs.size()),
      outputs_(engine.outputs().size()),
      allocate_([this](size_t index, std::span<const int64_t> shape) {
        return place(outputs_[index], engine_.outputs()[index], shape);
      }) {
  for (const HostTensor& input : inputs) {
    views_.push_back({const_cast<std::byte*>(input.bytes.data()), input.dtype, input.shape, {}});
  }
  engine.output_shapes(views_);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorView given = std::exchange(views_[i], place(inputs_[i], engine.inputs()[i], inputs[i].shape));
    const size_t bytes = inputs[i].bytes.size();
    if (bytes == 0) continue;
    const HostMemory dense = allocate_host_memory(bytes);
    gather(given, engine.inputs()[i].order, inputs_[i].on_host ? inputs_[i].on_host.get() : dense.get());
    if (engine.device().is_cuda()) inputs_[i].on_gpu.upload(dense.get(), bytes);
  }
}

TensorView Feed::place(Buffer& buffer, const TensorInfo& info, std::span<const int64_t> shape) const {
  if (buffer.view.data != nullptr && std::ranges::equal(buffer.shape, shape)) return buffer.view;
  const Device device = engine_.device();
  if (const size_t bytes = byte_count(info.dtype, shape); bytes > buffer.capacity) {
    engine_.synchronize();
    buffer = {.capacity = bytes};
    if (device.is_cuda()) {
      buffer.on_gpu = cuda::DeviceMemory(device.index, bytes);
    } else {
      buffer.on_host = allocate_host_memory(bytes);
    }
  }
  buffer.shape.assign(shape.begin(), shape.end());
  buffer.strides.resize(shape.size());
  dense_strides(shape, info.order, buffer.strides);
  void* data = device.is_cuda() ? buffer.on_gpu.data() : buffer.on_host.get();
  return buffer.view = {data, info.dtype, buffer.shape, device, buffer.strides};
}

}  // namespace tensorweld::cli
