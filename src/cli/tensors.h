// Making up and feeding the tensors of a command.
#pragma once

#include <string>
#include <vector>

#include "engine/layout.h"
#include "formats/tensor_files.h"
#include "runtime/cuda_device.h"

namespace tensorweld::cli {

/// The same on every run. Floats are from -1 to 1; other values are 0 or 1, which suits masks and indices.
HostTensor random_tensor(const TensorInfo& info, const std::vector<int64_t>& shape);

/// Copies of inputs, and room for the outputs, in the memory of an engine's device and in its layouts.
class Feed {
 public:
  Feed(Engine& engine, const std::vector<HostTensor>& inputs);

  void run() { engine_.run(views_, allocate_); }
  Profile profile() { return engine_.profile(views_, allocate_); }

 private:
  struct Buffer {
    std::vector<int64_t> shape, strides;
    size_t capacity = 0;
    HostMemory on_host;
    cuda::DeviceMemory on_gpu;
    TensorView view{};
  };

  TensorView place(Buffer& buffer, const TensorInfo& info, std::span<const int64_t> shape) const;

  Engine& engine_;
  std::vector<Buffer> inputs_, outputs_;
  std::vector<TensorView> views_;
  Engine::Allocate allocate_;
};

}  // namespace tensorweld::cli
