// Matrix products without the tensor cores: any dtype, any sizes, any GPU.
//
// A block of 16 by 16 threads takes 64 kRepeats rows by as many columns. Of each 64 by 64, a thread has 4 by 4.
// P also gives Sum, rows(), columns(), depth(), and the accessors Left (batch, row, k) of kLeftWidth, Right (batch, k,
// column) of kRightWidth and Output (batch, row, column) of kWidth.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

template <class P>
class PlainMatmul {
 public:
  using Index = typename P::Index;
  using T = typename P::Sum;

  explicit TW_INLINE PlainMatmul(const P& p) : p_(p) {
    const Index column_tiles = divide_up<Index>(p.columns(), kTile);
    const Index row_tiles = divide_up<Index>(p.rows(), kTile);
    first_column_ = block_x() % column_tiles * kTile;
    first_row_ = block_x() / column_tiles % row_tiles * kTile;
    batch_ = block_x() / column_tiles / row_tiles;
  }

  TW_INLINE void run() {
    follow_previous_kernel(p_);
    fetch(0);
    // Two stages, so that the block meets once a step.
    int stage = 0;
    for (Index k = 0; k < p_.depth(); k += kDepth, stage ^= 1) {
      T* left = reinterpret_cast<T*>(shared_memory()) + stage * 2 * kDepth * kPitch;
      T* right = left + kDepth * kPitch;
      share(left, right);
      sync_block();
      if (k + kDepth < p_.depth()) fetch(k + kDepth);
      multiply(left, right);
    }
    TW_EACH(i, kOwn) TW_EACH(vector, kOwn / P::kWidth) finish(i, vector * P::kWidth);
  }

 private:
  static constexpr int kTile = 64 * P::kRepeats;
  static constexpr int kOwn = 4 * P::kRepeats;
  static constexpr int kDepth = 16;
  static constexpr int kPitch = kTile + 4;  // Spreads the transposing stores over the banks.

  /// Where a thread's `i`th row or column lies in the tile.
  static TW_INLINE int place(int thread, int i) { return i / 4 * 64 + 4 * thread + i % 4; }
  // A thread fetches 4 values along each operand's lines.
  static TW_INLINE int left_line() { return thread_index() / 4; }
  static TW_INLINE int left_k() { return thread_index() % 4 * 4; }
  static TW_INLINE int down() { return thread_index() / 16; }
  static TW_INLINE int across() { return thread_index() % 16; }

  template <class Accessor, int kWidth>
  TW_INLINE void fetch_four(T* values, Index line, Index lines, Index first, Index length) const {
    TW_EACH(vector, 4 / kWidth) {
      Vec<T, kWidth> read{};
      if (line < lines && first + vector * kWidth < length) {
        Accessor accessor;
        accessor.prepare(p_, batch_, line, first + vector * kWidth);
        accessor.fetch(p_);
        read = to_vector<T, kWidth>(accessor.finish(p_));
      }
      TW_EACH(i, kWidth) values[vector * kWidth + i] = read[i];
    }
  }
  TW_INLINE void fetch(Index k) {
    TW_EACH(i, P::kRepeats) {
      fetch_four<typename P::Left, P::kLeftWidth>(next_left_ + 4 * i, first_row_ + 64 * i + left_line(), p_.rows(),
                                                  k + left_k(), p_.depth());
      fetch_four<typename P::Right, P::kRightWidth>(next_right_ + 4 * i, k + down(), p_.depth(),
                                                    first_column_ + place(across(), 4 * i), p_.columns());
    }
  }
  TW_INLINE void share(T* left, T* right) const {
    TW_EACH(i, P::kRepeats) {
      Vec<T, 4> line;
      TW_EACH(j, 4) {
        left[(left_k() + j) * kPitch + 64 * i + left_line()] = next_left_[4 * i + j];
        line.set(j, next_right_[4 * i + j]);
      }
      write(right + down() * kPitch + place(across(), 4 * i), line);
    }
  }

  TW_INLINE void multiply(const T* left, const T* right) {
    TW_EACH(step, kDepth) {
      Vec<T, 4> a[P::kRepeats];
      Vec<T, 4> b[P::kRepeats];
      TW_EACH(i, P::kRepeats) {
        a[i] = read<4>(left + step * kPitch + place(down(), 4 * i));
        b[i] = read<4>(right + step * kPitch + place(across(), 4 * i));
      }
      TW_EACH(i, kOwn)
      TW_EACH(j, kOwn) sums_[i][j] = math::add(sums_[i][j], math::mul(a[i / 4][i % 4], b[j / 4][j % 4]));
    }
  }

  TW_INLINE void finish(int i, int j) const {
    const Index row = first_row_ + place(down(), i);
    const Index column = first_column_ + place(across(), j);
    if (row >= p_.rows() || column >= p_.columns()) return;
    Vec<T, P::kWidth> product;
    TW_EACH(lane, P::kWidth) product.set(lane, sums_[i][j + lane]);
    typename P::Output output;
    output.prepare(p_, batch_, row, column);
    output.fetch(p_);
    output.finish(p_, product, true, {});
  }

  const P& p_;
  Index batch_, first_row_, first_column_;
  T next_left_[kOwn];
  T next_right_[kOwn];
  T sums_[kOwn][kOwn] = {};
};

}  // namespace tensorweld
