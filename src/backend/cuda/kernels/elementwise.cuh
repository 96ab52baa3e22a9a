// Element-wise work, and scatters.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

/// One thread for each vector. P gives kThreads, vectors() and the accessor Output (vector).
template <class P>
TW_INLINE void elementwise(const P& p, typename P::Index block) {
  const typename P::Index vector = block * P::kThreads + thread_index();
  const bool inside = vector < p.vectors();
  typename P::Output output;
  if (inside) output.prepare(p, vector);
  follow_previous_kernel();
  if (!inside) return;
  output.fetch(p);
  output.finish(p, true);
}

/// Combines `value` into `*target` atomically.
template <class Combine, class T>
TW_INLINE void combine_into(T* target, T value) {
  const auto swap_until_done = [&](auto* word) {
    for (auto seen = *word;;) {
      const auto found = compare_and_swap(word, seen, bit_cast<decltype(seen)>(Combine{}(bit_cast<T>(seen), value)));
      if (found == seen) return;
      seen = found;
    }
  };
  if constexpr (sizeof(T) == 8) {
    swap_until_done(reinterpret_cast<uint64_t*>(target));
  } else {
    swap_until_done(reinterpret_cast<uint32_t*>(target));
  }
}

}  // namespace tensorweld
