// Element-wise work, and scatters.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

/// A thread takes kRepeats vectors, so that it has enough bytes on their way where vectors are short. P also gives
/// kThreads, vectors() and the accessor Output (vector).
template <class P>
TW_INLINE void elementwise(const P& p, typename P::Index block) {
  const auto vector = [&](int i) { return (block * P::kRepeats + i) * P::kThreads + thread_index(); };
  const bool inside = vector(0) < p.vectors();
  typename P::Output outputs[P::kRepeats];
  if (inside) TW_EACH(i, P::kRepeats) outputs[i].prepare(p, i == 0 ? vector(0) : least(vector(i), p.vectors() - 1));
  follow_previous_kernel(p);
  if (!inside) return;
  TW_EACH(i, P::kRepeats) outputs[i].fetch(p);
  TW_EACH(i, P::kRepeats) if (vector(i) < p.vectors()) outputs[i].finish(p, true);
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
  if constexpr (kIsSame<Combine, Sum> && kIsSame<T, float>) {
    add_atomically(target, value);
  } else if constexpr (sizeof(T) == 8) {
    swap_until_done(reinterpret_cast<uint64_t*>(target));
  } else {
    swap_until_done(reinterpret_cast<uint32_t*>(target));
  }
}

}  // namespace tensorweld
