// The machine's NVIDIA GPUs. Every function here works from any thread and leaves its current context as it was.
#pragma once

#include <cstddef>
#include <string>

#include "runtime/plan.h"

namespace tensorweld::cuda {

/// 0 when there is no driver.
int device_count();
/// Why there is no device, and the cure. Empty when there is one.
std::string unavailable_reason();
/// The newest CUDA that the driver runs, 13000 for 13.0; 0 when there is no device.
int driver_version();

/// A number that stands for `device` wherever one is taken, and has the work done in the caller's CUcontext.
int device_in_context(int device, void* context);
/// The device that such a number, or a plain one, is on.
int gpu_of(int device);

/// These throw UserError for a device that does not exist.
Target device_target(int device);
std::string device_name(int device);

/// An allocation on a GPU, aligned to 256 bytes.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  /// Throws UserError when the GPU is out of memory.
  DeviceMemory(int device, size_t bytes);
  DeviceMemory(DeviceMemory&& other) noexcept { swap(other); }
  DeviceMemory& operator=(DeviceMemory other) noexcept {
    swap(other);
    return *this;
  }
  ~DeviceMemory();

  /// Null when the size is 0.
  void* data() const { return data_; }
  size_t size() const { return size_; }

  /// Both copy the first `bytes` bytes after the work on the default stream, and return when the copy is complete.
  void upload(const void* source, size_t bytes);
  void download(void* destination, size_t bytes) const;

 private:
  void swap(DeviceMemory& other) noexcept;

  int device_ = 0;
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace tensorweld::cuda
