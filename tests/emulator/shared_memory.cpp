// Addresses in shared memory, asynchronous copies into it, and the barriers that count their bytes.
#include <cstring>

#include "emulator/cluster.h"

namespace tensorweld::emulator {
namespace {

// As on an H100: the system keeps the first kilobyte, and the high bits number the cluster's blocks.
constexpr unsigned kFirstAddress = 1024;
constexpr int kRankShift = 24;
constexpr unsigned kOffsetMask = (1U << kRankShift) - 1;

/// Fills a barrier's place, so that we notice when something else is written there.
constexpr uint64_t kBarrierMark = 0xffbaffbaffbaffba;
constexpr int kMostBarrierBytes = (1 << 20) - 1;

bool is_aligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

/// Appends the box's line of elements that starts at a place in the tensor.
void append_line(std::vector<uint16_t>& box, const TensorDescription& tensor, std::array<int, 4> place) {
  bool inside = true;
  int64_t offset = 0;
  for (int axis = 1; axis < 4; ++axis) {
    inside = inside && place[axis] >= 0 && place[axis] < tensor.shape[axis];
    offset += place[axis] * tensor.strides[axis - 1];
  }
  for (int x = place[0]; x < place[0] + tensor.box[0]; ++x) {
    const bool exists = inside && x >= 0 && x < tensor.shape[0];
    box.push_back(exists ? reinterpret_cast<const uint16_t*>(tensor.data + offset)[x] : 0);
  }
}

std::vector<uint16_t> read_box(const TensorDescription& tensor, const int* corner) {
  std::vector<uint16_t> box;
  for (int line = 0; line < tensor.box[1] * tensor.box[2] * tensor.box[3]; ++line) {
    append_line(box, tensor,
                {corner[0], corner[1] + line % tensor.box[1], corner[2] + line / tensor.box[1] % tensor.box[2],
                 corner[3] + line / tensor.box[1] / tensor.box[2]});
  }
  return box;
}

std::vector<uint16_t> read_windows(const TensorDescription& tensor, const int* corner, const int* shift) {
  std::vector<uint16_t> box;
  std::array<int, 3> position = {corner[1], corner[2], corner[3]};
  for (int line = 0; line < tensor.box[1]; ++line) {
    append_line(box, tensor, {corner[0], position[0] + shift[0], position[1] + shift[1], position[2]});
    int axis = 0;
    for (; axis < 2; ++axis) {
      position[axis] += tensor.window_strides[axis];
      if (position[axis] < tensor.shape[axis + 1] + tensor.upper[axis]) break;
      position[axis] = tensor.lower[axis];
    }
    if (axis == 2) ++position[2];
  }
  return box;
}

}  // namespace

unsigned Cluster::shared_address(const void* pointer) {
  const auto offset = static_cast<const char*>(pointer) - shared_memory;
  return (current_->rank << kRankShift) + kFirstAddress + static_cast<unsigned>(offset);
}

unsigned Cluster::address_in_block(unsigned address, int rank) { return rank << kRankShift | (address & kOffsetMask); }

Cluster::Block& Cluster::block_at(unsigned address) {
  const unsigned rank = address >> kRankShift;
  if (rank >= blocks_.size()) fail("shared address {:#x} is outside a cluster of {}", address, blocks_.size());
  if (blocks_[rank].alive == 0) fail("it reaches into block {} of its cluster, which has exited", rank);
  return blocks_[rank];
}

char* Cluster::resolve(unsigned address, int bytes, int alignment) {
  const GuardedMemory& shared = block_at(address).shared;
  const int64_t offset = int64_t{address & kOffsetMask} - kFirstAddress;
  if (offset < 0 || offset + bytes > static_cast<int64_t>(shared.size())) {
    fail("illegal access to {} bytes at byte {} of {} bytes of shared memory", bytes, offset, shared.size());
  }
  if (offset % alignment != 0) fail("byte {} of shared memory is not aligned to {} bytes", offset, alignment);
  return shared.data() + offset;
}

char* Cluster::resolve_own(unsigned address, int bytes, int alignment) {
  return resolve(address_in_block(address, current_->rank), bytes, alignment);
}

// A copy reads its source at once and poisons its destination until it is waited for: the worst that a GPU may do.

void Cluster::copy_async(unsigned address, const void* source, bool valid) {
  Copy copy{current_->copy_groups, resolve_own(address, sizeof(Cell), sizeof(Cell))};
  if (valid) {
    if (!is_aligned(source)) fail("copy_async: address {} is not aligned to 16 bytes", source);
    std::memcpy(copy.bytes.data(), source, sizeof(Cell));
  }
  std::memset(copy.destination, kPoison, sizeof(Cell));
  current_->copies.push_back(copy);
}

void Cluster::commit_copies() { ++current_->copy_groups; }

void Cluster::wait_for_copies(int pending) {
  std::vector<Copy>& copies = current_->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < current_->copy_groups - pending; ++copy) {
    std::memcpy(copy->destination, copy->bytes.data(), sizeof(Cell));
  }
  copies.erase(copies.begin(), copy);
}

void Cluster::barrier_init(unsigned barrier, int arrivals) {
  char* place = resolve_own(barrier, sizeof(kBarrierMark), sizeof(kBarrierMark));
  std::memcpy(place, &kBarrierMark, sizeof(kBarrierMark));
  current_->block->barriers[place] = {arrivals, arrivals};
}

Cluster::Barrier& Cluster::barrier_at(unsigned address) {
  const char* place = resolve(address, sizeof(kBarrierMark), sizeof(kBarrierMark));
  if (std::memcmp(place, &kBarrierMark, sizeof(kBarrierMark)) != 0) {
    fail("the barrier at shared address {:#x} has not been initialised, or has been overwritten", address);
  }
  return block_at(address).barriers.at(place);
}

void Cluster::advance(Barrier& barrier, bool land_transfers) {
  if (barrier.missing_arrivals > 0) return;
  if (land_transfers) {
    for (const auto& [destination, bytes] : barrier.transfers) {
      std::memcpy(destination, bytes.data(), bytes.size());
      barrier.missing_bytes -= static_cast<int>(bytes.size());
    }
    barrier.transfers.clear();
    if (barrier.missing_bytes < 0) fail("a barrier gets {} bytes more than it expects", -barrier.missing_bytes);
  }
  if (barrier.missing_bytes > 0) return;
  ++barrier.phase;
  barrier.missing_arrivals = barrier.arrivals;
  wake(barrier.waiters);
}

void Cluster::barrier_arrive(unsigned barrier, int expected_bytes) {
  Barrier& state = barrier_at(barrier);
  if (state.missing_arrivals == 0) fail("it arrives at a barrier whose phase may still be waiting for bytes");
  state.missing_bytes += expected_bytes;
  if (state.missing_bytes > kMostBarrierBytes) fail("a barrier cannot count {} bytes", state.missing_bytes);
  --state.missing_arrivals;
  advance(state, !state.waiters.empty());
}

void Cluster::barrier_wait(unsigned barrier, int parity) {
  Barrier& state = barrier_at(address_in_block(barrier, current_->rank));
  if (state.phase % 2 == parity) advance(state, true);
  // A thread that is woken late may find that the barrier has gone round again, as it may on a GPU.
  while (state.phase % 2 == parity) wait(state.waiters, "barrier_wait");
}

void Cluster::transfer(unsigned address, const void* source, int bytes, unsigned barrier) {
  if (bytes <= 0 || bytes % 16 != 0 || !is_aligned(source)) {
    fail("a bulk copy of {} bytes from {} is not aligned to 16 bytes", bytes, source);
  }
  if (&block_at(address) != &block_at(barrier)) fail("a copy and its barrier are in different blocks");
  Barrier& state = barrier_at(barrier);
  char* destination = resolve(address, bytes, 16);
  const auto* first = static_cast<const char*>(source);
  state.transfers.push_back({destination, {first, first + bytes}});
  std::memset(destination, kPoison, bytes);
  advance(state, !state.waiters.empty());
}

void Cluster::copy_tensor(unsigned address, const TensorDescription& tensor, const int* corner, const int* shift,
                          unsigned barrier) {
  if (tensor.has_window != (shift != nullptr)) fail("the tensor map is for the other kind of copy");
  if (address % 128 != 0 || corner[0] % 8 != 0) {
    fail("a copy of a box from element {} to shared address {:#x} is misaligned", corner[0], address);
  }
  if (tensor.swizzle != 0 && 2 * tensor.box[0] != tensor.swizzle) {
    fail("lines narrower than their swizzle are not emulated");
  }
  for (int axis = 0; axis < 2 && tensor.has_window; ++axis) {
    const int start = corner[axis + 1];
    if (start < tensor.lower[axis] || start >= tensor.shape[axis + 1] + tensor.upper[axis]) {
      fail("a window at {} is outside its bounds", start);
    }
  }
  const std::vector<uint16_t> box = tensor.has_window ? read_windows(tensor, corner, shift) : read_box(tensor, corner);
  const auto bytes = static_cast<unsigned>(2 * box.size());
  std::vector<Cell> cells(bytes / sizeof(Cell));
  for (unsigned offset = 0; offset < bytes; offset += sizeof(Cell)) {
    const unsigned place = swizzled(address + offset, tensor.swizzle) - address;
    if (place >= bytes) fail("a swizzled box of {} bytes is not emulated", bytes);
    std::memcpy(&cells[place / sizeof(Cell)], &box[offset / 2], sizeof(Cell));
  }
  transfer(address, cells.data(), static_cast<int>(bytes), barrier);
}

}  // namespace tensorweld::emulator
