// The epilogue of a tensor-core matmul. matmul.cuh describes the problem P.
#pragma once

#include "backend/cuda/kernels/moments.cuh"

namespace tensorweld {

/// Runs the epilogue on `kColumns` columns of `kRows` rows for each quad. The rows of a pair lie 8 apart.
///
/// The operands of the first kEarlyVectors vectors are loaded before the product. The others' loads run a few vectors
/// ahead of their use, in the registers that finished sums leave free.
template <class P, int kRows, int kColumns>
class Finisher {
 public:
  using Index = typename P::Index;

  /// `first_row(pair)` gives the first row of a pair.
  template <class FirstRow>
  TW_INLINE Finisher(Index batch, const FirstRow& first_row, Index first_column)
      : batch_(batch), first_column_(first_column) {
    TW_EACH(pair, divide_up(kRows, 2)) first_rows_[pair] = first_row(pair);
  }

  TW_INLINE void prepare(const P& p) { TW_EACH(i, kEarly) prepare(p, i); }
  TW_INLINE void fetch(const P& p) {
    if constexpr (kReadsMoments) {
      TW_EACH(r, kRows)
      parts_[r] = Parts::of_row(p.row_moments() + (batch_ * p.rows() + inside_row(p, r)) * 2 * P::kMomentParts, true);
    }
    TW_EACH(i, kEarly) TW_EACH(r, kRows) outputs_[i][r].fetch(p);
  }
  /// Work that needs no sums, for while they are still on their way.
  TW_INLINE void anticipate([[maybe_unused]] const P& p) {
    if constexpr (kReadsMoments) TW_EACH(r, kRows) moments_[r] = parts_[r].merge(P::kEpsilon, P::kCentred);
  }

  /// `sum(r, i)` gives the lane's `i`th value of a row.
  template <class SumOf>
  TW_INLINE void finish(const P& p, const SumOf& sum) {
    finish(p, sum, p.rows());
  }
  /// The same for the rows before `end` alone.
  template <class SumOf>
  TW_INLINE void finish(const P& p, const SumOf& sum, Index end) {
    TW_UNROLL for (int i = kEarly; i < kAhead; ++i) load(p, i);
    RunningMoments running[kRows];
    TW_EACH(i, kVectors) {
      if (i + kAhead < kVectors) load(p, i + kAhead);
      TW_EACH(r, kRows) {
        Vec<typename P::Sum, kWidth> product;
        TW_EACH(j, kWidth) product.set(j, sum(r, i * kWidth + j));
        const bool valid = row(r) < end && (p.columns() % P::kColumns == 0 || column(i) < p.columns());
        [[maybe_unused]] const auto values = outputs_[i][r].finish(p, product, valid, moments_[r]);
        if constexpr (P::kWritesMoments) TW_EACH(j, kWidth) running[r].add(widen(values[j]), i == 0 && j == 0);
      }
    }
    if constexpr (P::kWritesMoments) {
      TW_EACH(r, kRows) {
        const Vec<float, 2> part = running[r].of_quad(kColumns / 4);
        const Index place = (batch_ * p.rows() + row(r)) * (p.columns() / kColumns) + first_column_ / kColumns;
        if (row(r) < end && lane_in_quad() == 0) write(p.moments() + 2 * place, part);
      }
    }
  }

 private:
  static constexpr int kWidth = P::kOutputWidth;
  static constexpr int kVectors = kColumns / 4 / kWidth;
  static constexpr int kEarly = least(P::kEarlyVectors, kVectors);
  static constexpr int kAhead = least(greatest(kEarly, P::kVectorsAhead), kVectors);
  static constexpr bool kReadsMoments = P::kMomentParts > 0;
  using Parts = MomentParts<greatest(P::kMomentParts, 1), 4>;

  TW_INLINE Index row(int r) const { return first_rows_[r / 2] + r % 2 * 8; }
  TW_INLINE Index inside_row(const P& p, int r) const { return least(row(r), p.rows() - 1); }
  TW_INLINE Index column(int vector) const {
    const int before = kColumns % (4 * P::kRun) == 0 ? 0 : static_cast<int>(first_column_ % (4 * P::kRun));
    const int own = before / 4 + vector * kWidth;
    return first_column_ - before + (own / P::kRun * 4 + lane_in_quad()) * P::kRun + own % P::kRun;
  }
  TW_INLINE void prepare(const P& p, int vector) {
    const Index inside = p.columns() % P::kColumns == 0 ? column(vector) : least(column(vector), p.columns() - kWidth);
    TW_EACH(r, kRows) outputs_[vector][r].prepare(p, batch_, inside_row(p, r), inside);
  }
  TW_INLINE void load(const P& p, int vector) {
    prepare(p, vector);
    TW_EACH(r, kRows) outputs_[vector][r].fetch(p);
  }

  Index batch_, first_rows_[divide_up(kRows, 2)], first_column_;
  Parts parts_[kRows];
  Vec<float, 2> moments_[kRows];
  typename P::Output outputs_[kVectors][kRows];
};

}  // namespace tensorweld
