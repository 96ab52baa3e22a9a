// The Moments of a matvec's rows, which it finds as it reads them if P::kMeasuresInput.
#pragma once

#include "backend/cuda/kernels/moments.cuh"

namespace tensorweld {

/// One thread's share of the sums from which they follow.
template <class P>
class RowMeasures {
 public:
  TW_INLINE void prepare(const P& p, typename P::Index first_row) {
    if (kPivots) TW_EACH(row, P::kRows) firsts_[row].prepare(p, 0, least(first_row + row, p.rows() - 1), 0);
  }
  TW_INLINE void fetch(const P& p) {
    if (kPivots) TW_EACH(row, P::kRows) firsts_[row].fetch(p), pivots_[row] = widen(firsts_[row].finish(p)[0]);
  }
  TW_INLINE void add(int row, float x) {
    const float distance = kPivots ? x - pivots_[row] : x;
    if (kPivots) sums_[2 * row] += distance;
    sums_[2 * row + 1] += distance * distance;
  }

  /// Two for each row.
  TW_INLINE float* sums() { return sums_; }
  /// From a row's two sums over all threads.
  TW_INLINE Vec<float, 2> moments(int row, float distances, float squares) const {
    if (!P::kMeasuresInput) return {};
    const float offset = distances * (1.F / P::kDepth);
    float pivot = 0;
    TW_EACH(i, P::kRows) pivot = i == row ? pivots_[i] : pivot;
    return finish_moments(pivot + offset, squares * (1.F / P::kDepth) - offset * offset, P::kEpsilon, P::kCentred);
  }

 private:
  // Distances from the row's first value keep a one-pass variance right under a large mean.
  static constexpr bool kPivots = P::kMeasuresInput && P::kCentred;

  typename P::Input firsts_[P::kRows];
  float pivots_[P::kRows] = {};
  float sums_[2 * P::kRows] = {};
};

}  // namespace tensorweld
