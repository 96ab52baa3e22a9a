// Copies of the tensors that a back end cannot use where they lie.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/layout.h"
#include "runtime/cuda_device.h"
#include "runtime/driver.h"
#include "runtime/executable.h"
#include "runtime/pinned_memory.h"

namespace tensorweld {

/// GPU and pinned memory for the copies, which later calls use again.
class StagingPool {
 public:
  explicit StagingPool(Device device) : device_(device) {}
  ~StagingPool();

 private:
  friend class Staging;
  struct Slot {
    std::vector<cuda::DeviceMemory> buffers;
    cuda::Owned<cuda::Event> finished;
    std::vector<cuda::PinnedMemory> pinned;
    bool is_idle = true;  ///< Its last call waited, so `finished` does not matter.
  };

  Device device_;
  std::mutex mutex_;
  std::list<Slot> idle_;
};

/// The copies of one call. Those to and from a GPU are in the order of the call's stream.
class Staging {
 public:
  Staging(StagingPool& pool, void* stream);
  ~Staging();

  /// Gives the address of a dense copy of `tensor` on the pool's device. `order` must outlive this object.
  void* add(const TensorView& tensor, std::span<const int> order, bool is_read, bool is_written);
  /// Copies back what the call wrote. Waits if any tensor is in pageable memory.
  void finish(Executable& executable);

 private:
  enum class Direction : uint8_t { In, Out };
  struct Copy {
    TensorView tensor;
    std::span<const int> order;
    size_t bytes;
    bool is_written;
    HostMemory owned;
    std::byte* on_host = nullptr;  ///< The dense form of a tensor in pageable memory: pinned, or else `owned`.
    void* on_gpu = nullptr;        ///< Null for the CPU, and where kernels reach `on_host`.
  };

  void* next_buffer(size_t bytes);
  void* add_through_pinned_memory(Copy& copy, bool is_read);
  void queue(const Copy& copy, Direction direction) const;

  StagingPool& pool_;
  cuda::Stream stream_;
  std::optional<cuda::ContextScope> context_;
  std::list<StagingPool::Slot> slot_;  ///< One on a GPU, else none.
  std::vector<Copy> copies_;
  bool uses_pinned_ = false;
  bool has_waited_ = false;
};

}  // namespace tensorweld
