#pragma once

#include <cstddef>

#include "runtime/driver.h"

namespace tensorweld::cuda {

/// Page-locked host memory, which a GPU copies from without waiting and which its kernels can reach. Its context must
/// be current when it is used and when it is destroyed.
class PinnedMemory {
 public:
  /// It is scarce, so larger tensors go through the driver's own.
  static constexpr size_t kLargest = size_t{32} << 20;

  /// Whether kernels are better off reaching a tensor here than waiting for a copy to start.
  static bool suits_kernels(size_t bytes, bool is_read);

  /// It may lose its contents.
  void reserve(size_t bytes);
  std::byte* data() const { return reinterpret_cast<std::byte*>(memory_.get()); }
  void* address_for_kernels() const;

  /// Queues a copy of pageable memory to the GPU by way of this memory, which is in use until the stream has done it.
  void upload(const void* source, size_t bytes, Address destination, Stream stream) const;

 private:
  Owned<uint32_t*> memory_;
  size_t size_ = 0;
  Address mapped_ = 0;
};

}  // namespace tensorweld::cuda
