// Matrix products without the tensor cores: any dtype, any sizes, any GPU.
//
// P gives Sum, rows(), columns(), depth(), kWidth, and the accessors Left (batch, row, k), Right (batch, k, column) and
// Output (batch, row, column). A block of 256 threads takes 64 rows by 64 columns.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

template <class P>
TW_INLINE void plain_matmul(const P& p) {
  using Index = typename P::Index;
  using T = typename P::Sum;
  constexpr int kTile = 64;
  constexpr int kDepth = 16;
  constexpr int kOwn = 4;
  constexpr int kPitch = kTile + kOwn;  // Spreads the transposing stores over the banks.
  T* left = reinterpret_cast<T*>(shared_memory());
  T* right = left + kDepth * kPitch;

  const Index column_tiles = divide_up<Index>(p.columns(), kTile);
  const Index row_tiles = divide_up<Index>(p.rows(), kTile);
  const Index first_column = block_x() % column_tiles * kTile;
  const Index first_row = block_x() / column_tiles % row_tiles * kTile;
  const Index batch = block_x() / column_tiles / row_tiles;
  const int across = thread_index() % 16;
  const int down = thread_index() / 16;

  T next_left[kOwn];
  T next_right[kOwn];
  const auto element = [&](auto accessor, bool inside, Index i, Index j) -> T {
    if (!inside) return 0;
    accessor.prepare(p, batch, i, j);
    accessor.fetch(p);
    return widen(accessor.finish(p)[0]);
  };
  const auto fetch = [&](Index k) {
    TW_EACH(i, kOwn) {
      const Index row = first_row + down + 16 * i;
      const Index column = first_column + across + 16 * i;
      next_left[i] = element(typename P::Left{}, row < p.rows() && k + across < p.depth(), row, k + across);
      next_right[i] = element(typename P::Right{}, column < p.columns() && k + down < p.depth(), k + down, column);
    }
  };

  follow_previous_kernel();
  T sums[kOwn][kOwn] = {};
  fetch(0);
  for (Index k = 0; k < p.depth(); k += kDepth) {
    sync_block();
    TW_EACH(i, kOwn) {
      left[across * kPitch + down + 16 * i] = next_left[i];
      right[down * kPitch + across + 16 * i] = next_right[i];
    }
    sync_block();
    fetch(k + kDepth);
    TW_EACH(step, kDepth) {
      const Vec<T, kOwn> a = read<kOwn>(left + step * kPitch + kOwn * down);
      const Vec<T, kOwn> b = read<kOwn>(right + step * kPitch + kOwn * across);
      TW_EACH(i, kOwn) TW_EACH(j, kOwn) sums[i][j] = math::add(sums[i][j], math::mul(a[i], b[j]));
    }
  }

  TW_EACH(i, kOwn) TW_EACH(vector, kOwn / P::kWidth) {
    const Index row = first_row + kOwn * down + i;
    const Index column = first_column + kOwn * across + vector * P::kWidth;
    if (row >= p.rows() || column >= p.columns()) continue;
    Vec<T, P::kWidth> product;
    TW_EACH(j, P::kWidth) product.set(j, sums[i][vector * P::kWidth + j]);
    typename P::Output output;
    output.prepare(p, batch, row, column);
    output.fetch(p);
    output.finish(p, product, true, {});
  }
}

}  // namespace tensorweld
