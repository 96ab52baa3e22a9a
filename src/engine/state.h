#pragma once

#include <span>
#include <vector>

#include "base/bytes.h"
#include "engine/layout.h"
#include "runtime/cuda_device.h"

namespace tensorweld {

/// The tensors that a loaded engine keeps from call to call. No call may be under way while they are read or written.
class State {
 public:
  State() = default;
  State(Device device, std::span<const SharedBytes> values);

  std::span<void* const> addresses() const { return addresses_; }
  std::vector<SharedBytes> read() const;
  void write(std::span<const SharedBytes> values);

 private:
  Device device_;
  std::vector<void*> addresses_;
  std::vector<size_t> sizes_;
  std::vector<HostMemory> on_host_;
  std::vector<cuda::DeviceMemory> on_gpu_;
};

}  // namespace tensorweld
