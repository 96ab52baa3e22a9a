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

/// Combines `value` into `*target` atomically. A type of under 4 bytes swaps the whole word around it.
template <class Combine, class T, class Wide>
TW_INLINE void combine_into(T* target, Wide value) {
  constexpr int kCount = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  struct Group {
    T values[kCount];
  };
  const auto swap_until_done = [&](auto* word, int place) {
    for (auto seen = *word;;) {
      auto group = bit_cast<Group>(seen);
      group.values[place] = convert<T>(Combine{}(widen(group.values[place]), value));
      const auto found = compare_and_swap(word, seen, bit_cast<decltype(seen)>(group));
      if (found == seen) return;
      seen = found;
    }
  };
  if constexpr (sizeof(T) == 8) {
    swap_until_done(reinterpret_cast<uint64_t*>(target), 0);
  } else {
    const auto place = static_cast<int>(reinterpret_cast<uint64_t>(target) % 4 / sizeof(T));
    swap_until_done(reinterpret_cast<uint32_t*>(target - place), place);
  }
}

}  // namespace tensorweld
