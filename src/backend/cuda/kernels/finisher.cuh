// The epilogue of a tensor-core matmul. matmul.cuh describes the problem P.
#pragma once

#include "backend/cuda/kernels/moments.cuh"

namespace tensorweld {

/// Runs the epilogue on `kColumns` columns of one row for each quad: a slab of 8 rows for the warp.
template <class P, int kColumns>
class Finisher {
 public:
  using Index = typename P::Index;
  static constexpr int kValues = kColumns / 4;

  TW_INLINE Finisher(Index batch, Index row, Index first_column)
      : batch_(batch), row_(row), first_column_(first_column) {}

  TW_INLINE void prepare(const P& p) {
    if (P::kFetchesEarly) TW_EACH(i, kVectors) prepare(p, i);
  }
  TW_INLINE void fetch(const P& p) {
    if (P::kFetchesEarly) TW_EACH(i, kVectors) outputs_[i].fetch(p);
  }

  TW_INLINE void finish(const P& p, const float (&sums)[kValues]) {
    float stored[kValues];
    TW_EACH(i, kVectors) {
      // A large tile has no registers to spare, so it fetches a few vectors at a time.
      if (!P::kFetchesEarly && i % 4 == 0) {
        TW_EACH(j, least(4, kVectors - i)) prepare(p, i + j), outputs_[i + j].fetch(p);
      }
      Vec<float, kWidth> product;
      TW_EACH(j, kWidth) product.set(j, sums[i * kWidth + j]);
      [[maybe_unused]] const auto values = outputs_[i].finish(p, product, row_ < p.rows() && column(i) < p.columns());
      if constexpr (P::kWritesMoments) TW_EACH(j, kWidth) stored[i * kWidth + j] = widen(values[j]);
    }
    if constexpr (P::kWritesMoments) {
      const Vec<float, 2> part = moments_of_quad(stored);
      const Index place = (batch_ * p.rows() + row_) * (p.columns() / kColumns) + first_column_ / kColumns;
      if (row_ < p.rows() && lane_in_quad() == 0) write(p.moments() + 2 * place, part);
    }
  }

 private:
  static constexpr int kWidth = P::kOutputWidth;
  static constexpr int kVectors = kValues / kWidth;

  TW_INLINE Index column(int vector) const {
    return first_column_ + (vector * kWidth / P::kRun * 4 + lane_in_quad()) * P::kRun + vector * kWidth % P::kRun;
  }
  TW_INLINE void prepare(const P& p, int vector) {
    const Index inside = p.columns() % P::kColumns == 0 ? column(vector) : least(column(vector), p.columns() - kWidth);
    outputs_[vector].prepare(p, batch_, least(row_, p.rows() - 1), inside);
  }

  Index batch_, row_, first_column_;
  typename P::Output outputs_[kVectors];
};

}  // namespace tensorweld
