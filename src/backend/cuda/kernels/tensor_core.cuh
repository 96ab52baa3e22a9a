// A warpgroup's product of 64 rows in registers by a matrix in shared memory, by wgmma on Hopper and by mma.sync
// elsewhere. Both have the same fragments: warp w holds rows 16 w + quad_index() and 8 rows further, and of each 8
// columns a lane holds 2 lane_in_quad() and the next.
#pragma once

#include "backend/cuda/kernels/vector.cuh"
#include "backend/cuda/kernels/wgmma.cuh"

namespace tensorweld {

/// The start of a tile of `length` that ends within `count`, if any can. Hopper's copy engine is slow to fill in zeros.
template <class Index>
TW_INLINE Index shifted_back(Index first, Index length, Index count) {
  return greatest<Index>(least<Index>(first, count - length), 0);
}

// A layout places 16-byte cells. `line` runs along the matrix's slow axis and `cell` along its contiguous one.

/// Blocks of 8 lines by one cell, each contiguous, so that copies of weights packed this way need no swizzle.
template <int kCellsPerLine>
struct Blocked {
  static TW_INLINE int offset(int line, int cell) { return ((line / 8 * kCellsPerLine + cell) * 8 + line % 8) * 16; }
  static constexpr bool kIsTransposed = false;
  static constexpr uint64_t kDescriptor = uint64_t{128 / 16} << 16 | uint64_t{kCellsPerLine * 128 / 16} << 32;
};

/// Panels of `kLines` lines of `kBytes`, with the swizzle of that width, which suits copies of row-major activations.
template <int kLines, int kBytes = 128>
struct Swizzled {
  static constexpr int kLineBytes = kBytes;
  static constexpr int kCells = kBytes / 16;
  static TW_INLINE int offset(int line, int cell) {
    return (cell / kCells * kLines + line) * kBytes + (cell % kCells ^ line % 8 / (8 / kCells)) * 16;
  }
  static constexpr bool kIsTransposed = false;
  static constexpr uint64_t kDescriptor = uint64_t{8 * kCells} << 16 | uint64_t{8 * kCells} << 32 |
                                          uint64_t{kBytes == 128  ? 1
                                                   : kBytes == 64 ? 2
                                                                  : 3}
                                              << 62;
};

/// Swizzled panels of 64 columns by 64 values of K, with the columns along the lines. Here a cell counts along K.
struct SwizzledAcross {
  static TW_INLINE int offset(int /*line*/, int cell) { return cell * 1024; }
  static constexpr bool kIsTransposed = true;
  static constexpr uint64_t kDescriptor = uint64_t{8192 / 16} << 16 | uint64_t{1024 / 16} << 32 | uint64_t{1} << 62;
};

/// Starts sums = a b, or sums += a b if `add`, over 32 bytes of K. b has its columns along the layout's lines, or
/// along its cells if `kTransposed`; `line` and `cell` give its corner in the matrix at `address`.
template <class T, int kColumns, class Layout, bool kTransposed = false, class Sum>
TW_INLINE void multiply(Sum* sums, const uint32_t* a, uint32_t address, int line, int cell, bool add) {
#if TW_CAPABILITY == 90
  const uint32_t corner = address / 16 + Layout::offset(line, cell) / 16;
  wgmma<T, kColumns, kTransposed>(sums, a, Layout::kDescriptor | corner, add);
#else
  if (!add) TW_EACH(i, kColumns / 2) sums[i] = 0;
  const int along_k = lane_index() / 8 % 2;
  TW_EACH(pair, kColumns / 16) {
    const int along_n = 2 * pair + lane_index() / 16;
    uint32_t b[4];
    load_matrices<kTransposed>(b,
                               address + Layout::offset(line + 8 * (kTransposed ? along_k : along_n) + lane_index() % 8,
                                                        cell + (kTransposed ? along_n : along_k)));
    mma<T>(sums + 8 * pair, a, b[0], b[1]);
    mma<T>(sums + 8 * pair + 4, a, b[2], b[3]);
  }
#endif
}

#if TW_CAPABILITY == 90
/// The same with a in shared memory too, 64 lines of it. `cell` is the place along K in both.
template <class T, int kColumns, class LeftLayout, class RightLayout, class Sum>
TW_INLINE void multiply_shared(Sum* sums, uint32_t a_address, uint32_t b_address, int cell, bool add) {
  wgmma_shared<T, kColumns, RightLayout::kIsTransposed>(
      sums, LeftLayout::kDescriptor | (a_address / 16 + LeftLayout::offset(0, cell) / 16),
      RightLayout::kDescriptor | (b_address / 16 + RightLayout::offset(0, cell) / 16), add);
}
#endif

#if TW_CAPABILITY == 90
/// One arrival for the warp, at a barrier of each of the blocks.
template <int kCount>
TW_INLINE void arrive_at(Blocks<kCount> blocks, uint32_t barrier) {
  if (lane_index() >= kCount) return;
  if constexpr (kCount == 1) {
    barrier_arrive(barrier);
  } else {
    barrier_arrive_in_cluster(address_in_block(barrier, blocks.first + lane_index()));
  }
}
#endif

/// An address that `multiply` can take. A descriptor has no room for the bits that number a cluster's blocks.
TW_INLINE uint32_t matrix_address(const void* pointer) {
  return TW_CAPABILITY == 90 ? shared_address(pointer) & 0x3ffff : shared_address(pointer);
}

template <class T, int kCount>
TW_INLINE void pin_all([[maybe_unused]] T (&registers)[kCount]) {
#if TW_CAPABILITY == 90
  TW_EACH(i, kCount) pin(registers[i]);
#endif
}
/// Opens a group of products. Pin the registers that it reads first.
TW_INLINE void begin_products() {
#if TW_CAPABILITY == 90
  wgmma_begin();
#endif
}
TW_INLINE void commit_products() {
#if TW_CAPABILITY == 90
  wgmma_commit();
#endif
}
/// Waits for all but the last `kPending` groups.
template <int kPending>
TW_INLINE void wait_for_products() {
#if TW_CAPABILITY == 90
  wgmma_wait<kPending>();
#endif
}

}  // namespace tensorweld
