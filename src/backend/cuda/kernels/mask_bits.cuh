// Packs attention's mask of bools into bits, once for all heads and layers. A block takes 64 rows of one matrix, and
// also notes the span of keys that any of them sees.
//
// P gives kThreads, kWidth, rows(), keys(), words() for a row, the accessor Mask (matrix, row, key), bits()
// and spans().
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

template <class P>
class MaskBits {
 public:
  using Index = typename P::Index;

  explicit TW_INLINE MaskBits(const P& p) : p_(p) {}

  TW_INLINE void run() const {
    const Index groups = divide_up<Index>(p_.rows(), 64);
    const Index matrix = block_x() / groups;
    const Index first_row = block_x() % groups * 64;
    const Index count = least<Index>(64, p_.rows() - first_row) * p_.words();
    auto begin = static_cast<int>(p_.words());
    int end = 0;
    follow_previous_kernel(p_);
    for (Index i = thread_index(); i < count; i += P::kThreads) {
      const auto word = static_cast<int>(i % p_.words());
      const uint32_t bits = word_of(matrix, first_row + i / p_.words(), 32 * word);
      p_.bits()[(matrix * p_.rows() + first_row) * p_.words() + i] = bits;
      if (bits != 0) begin = least(begin, word), end = greatest(end, word + 1);
    }

    auto* spans = reinterpret_cast<Vec<int, 2>*>(shared_memory());
    const Vec<int, 2> of_warp = joined({begin, end});
    if (lane_index() == 0) spans[thread_index() / kWarp] = of_warp;
    sync_block();
    const Vec<int, 2> span = joined(spans[lane_index() % (P::kThreads / kWarp)]);
    if (thread_index() == 0) write(p_.spans() + 2 * block_x(), Vec<int, 2>{32 * span[0], 32 * span[1]});
  }

 private:
  static constexpr int kTogether = least(32 / P::kWidth, 8);

  static TW_INLINE Vec<int, 2> joined(Vec<int, 2> span) {
    return {across_lanes<Min, kWarp>(span[0]), across_lanes<Max, kWarp>(span[1])};
  }

  TW_INLINE uint32_t word_of(Index matrix, Index row, Index first_key) const {
    uint32_t bits = 0;
    for (int first = 0; first < 32; first += kTogether * P::kWidth) {
      typename P::Mask masks[kTogether];
      TW_EACH(i, kTogether) {
        masks[i].prepare(p_, matrix, row, least<Index>(first_key + first + i * P::kWidth, p_.keys() - P::kWidth));
        masks[i].fetch(p_);
      }
      TW_EACH(i, kTogether) {
        const int bit = first + i * P::kWidth;
        const auto values = masks[i].finish(p_);
        TW_EACH(j, P::kWidth) bits |= (values[j] && first_key + bit < p_.keys() ? 1U : 0U) << (bit + j);
      }
    }
    return bits;
  }

  const P& p_;
};

}  // namespace tensorweld
