#include "runtime/pinned_memory.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tensorweld::cuda {
namespace {

// Each kernel that reads host memory waits for the bus, while writes are posted.
constexpr size_t kLargestDirectRead = 512;
constexpr size_t kLargestDirectWrite = size_t{32} << 10;
/// One piece travels while the next is being filled.
constexpr size_t kPieceBytes = size_t{256} << 10;

}  // namespace

bool PinnedMemory::suits_kernels(size_t bytes, bool is_read) {
  return bytes <= (is_read ? kLargestDirectRead : kLargestDirectWrite);
}

void PinnedMemory::reserve(size_t bytes) {
  if (bytes <= size_) return;
  const RelaxedCaptureScope relaxed;
  size_ = 0;
  memory_.reset();
  // A power of two, so that a size that creeps upwards seldom allocates.
  const size_t room = std::bit_ceil(std::max(bytes, kLargestDirectRead));
  void* allocated = nullptr;
  driver().allocate_host(&allocated, room, kHostMemoryMapped);
  memory_.reset(static_cast<uint32_t*>(allocated));
  driver().get_mapped_address(&mapped_, allocated, 0);
  size_ = room;
}

void* PinnedMemory::address_for_kernels() const {
  return reinterpret_cast<void*>(mapped_);  // NOLINT(performance-no-int-to-ptr): the driver's pointers are integers.
}

void PinnedMemory::upload(const void* source, size_t bytes, Address destination, Stream stream) const {
  for (size_t done = 0; done < bytes; done += kPieceBytes) {
    const size_t count = std::min(kPieceBytes, bytes - done);
    std::memcpy(data() + done, static_cast<const std::byte*>(source) + done, count);
    driver().copy_to_device(destination + done, data() + done, count, stream);
  }
}

}  // namespace tensorweld::cuda
