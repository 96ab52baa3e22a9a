// Finds the live rows of a padded batch; padding.h says which those are. It runs as one block of kWarp warps.
//
// P gives sequences(), length() and mask(), and where to write: extents(), the live rows of each sequence, and
// groups(), the number of live groups of kRowGroup rows and then the first row of each.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

template <class P>
class LiveRows {
 public:
  explicit TW_INLINE LiveRows(const P& p) : p_(p) {}

  TW_INLINE void run() const {
    follow_previous_kernel(p_);
    auto* counts = reinterpret_cast<int*>(shared_memory());
    const int warp = warp_index();
    int total = 0;
    for (int first = 0; first < p_.sequences(); first += kWarp) {
      const int sequence = first + warp;
      const int groups = sequence < p_.sequences() ? last_visible(sequence) / P::kRowGroup + 1 : 0;
      if (lane_index() == 0) counts[warp] = groups;
      sync_block();
      const int count = counts[lane_index()];
      const int before = total + across_lanes<Sum, kWarp>(lane_index() < warp ? count : 0);
      total += across_lanes<Sum, kWarp>(count);
      if (lane_index() == 0 && groups > 0) p_.extents()[sequence] = groups * P::kRowGroup;
      for (int i = lane_index(); i < groups; i += kWarp)
        p_.groups()[1 + before + i] = sequence * p_.length() + i * P::kRowGroup;
      sync_block();
    }
    if (thread_index() == 0) p_.groups()[0] = total;
  }

 private:
  TW_INLINE int last_visible(int sequence) const {
    int last = 0;
    _Pragma("unroll 4") for (int token = lane_index(); token < p_.length(); token += kWarp) {
      if (widen(p_.mask()[sequence * p_.length() + token]) != 0) last = token;
    }
    return across_lanes<Max, kWarp>(last);
  }

  const P& p_;
};

}  // namespace tensorweld
