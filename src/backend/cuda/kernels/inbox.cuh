// Hands partial results to the thread that finishes them, within a block or across a cluster.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

/// Slots of four floats in the shared memory of each of a cluster's `kBlocks` blocks.
template <int kBlocks>
class Inbox {
 public:
  TW_INLINE Inbox(int slots_offset, int barrier_offset)
      : memory_(shared_memory() + slots_offset), barrier_(shared_address(shared_memory()) + barrier_offset) {}

  /// This block is to receive `slots` slots. The block must synchronise between this and `open`.
  TW_INLINE void expect([[maybe_unused]] int slots) const {
#if TW_CAPABILITY == 90
    if (kBlocks > 1 && thread_index() == 0) {
      barrier_init(barrier_, 1);
      barrier_expect(barrier_, 16 * slots);
      publish_barriers();
    }
#endif
  }
  /// Every thread calls this once it has no other use for the slots' memory. A lone block must have no such use.
  TW_INLINE void open() const {
#if TW_CAPABILITY == 90
    if constexpr (kBlocks > 1) cluster_arrive();
#endif
  }
  /// Every thread calls this before it posts.
  TW_INLINE void wait_until_all_are_open() const {
#if TW_CAPABILITY == 90
    if constexpr (kBlocks > 1) cluster_wait();
#endif
  }

  TW_INLINE void post([[maybe_unused]] int block, int slot, const Vec<float, 4>& values) const {
#if TW_CAPABILITY == 90
    if constexpr (kBlocks > 1) {
      send(address_in_block(shared_address(memory_), block) + 16 * slot, values.values,
           address_in_block(barrier_, block));
      return;
    }
#endif
    write(reinterpret_cast<float*>(memory_) + 4 * slot, values);
  }

  /// Every thread calls this after its posts. One that is a `reader` may then take slots.
  TW_INLINE void collect([[maybe_unused]] bool reader) const {
#if TW_CAPABILITY == 90
    if constexpr (kBlocks > 1) {
      if (reader) barrier_wait(barrier_, 0);
      return;
    }
#endif
    sync_block();
  }
  TW_INLINE Vec<float, 4> take(int slot) const { return read<4>(reinterpret_cast<const float*>(memory_) + 4 * slot); }

 private:
  char* memory_;
  uint32_t barrier_;
};

}  // namespace tensorweld
