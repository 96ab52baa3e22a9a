// The sums of a matmul's warpgroup, and the weights that it multiplies by. matmul.cuh describes the problem P.
//
// Every element type has the same layouts in bytes, so a depth is always counted in units of two bytes.
#pragma once

#include "backend/cuda/kernels/tensor_core.cuh"

namespace tensorweld {

/// Weights that are not packed may be several matrices, of which weight_map(column) and weight_column(column) find one.
/// If kAlternates, two take turns column by column, and each fills one half of a tile.
enum class WeightSource : uint8_t {
  Packed,
  ByColumn,  ///< They lie as [column, depth], and weight_map() makes the copy engine put each group of 4 runs in order.
  ByDepth,   ///< They lie as [batch, depth, column]. The columns keep their order, and the lanes trade their sums.
};

template <WeightSource kSource, int kChunk>
struct WeightCells : Blocked<kChunk / 8> {};
template <int kChunk>
struct WeightCells<WeightSource::ByColumn, kChunk> : Swizzled<64> {};
template <int kChunk>
struct WeightCells<WeightSource::ByDepth, kChunk> : SwizzledAcross {};

/// A tile's columns of the weights. A chunk of the depth has kTerms blocks: the weights, and then, for float32
/// accuracy, their corrections.
template <class P>
class TileWeights {
 public:
  using Index = typename P::Index;
  using Layout = WeightCells<P::kWeightSource, P::kChunk>;
  static constexpr int kTermBytes = P::kColumns * P::kChunk * 2;
  static constexpr int kChunkBytes = P::kTerms * kTermBytes;

  TW_INLINE TileWeights(const P& p, Index batch, Index first_column, int first_chunk)
      : p_(p), batch_(batch), first_column_(first_column), first_chunk_(first_chunk) {}

  TW_INLINE const char* packed(int chunk, int term) const {
    const int64_t line =
        (batch_ * int64_t{P::kPackedChunks} + first_chunk_ + chunk) * P::kPackedColumns + first_column_;
    return static_cast<const char*>(p_.weights(term)) + line * (P::kChunk * 2);
  }

#if TW_CAPABILITY == 90
  /// Starts to copy a chunk. Each of the blocks `to`, of which this is the `rank`th, copies its share to all.
  template <bool kReadOnce, int kBlocks>
  TW_INLINE void copy(int chunk, uint32_t address, uint32_t barrier, Blocks<kBlocks> to, int rank) const {
    const int k = (first_chunk_ + chunk) * P::kChunk;
    if constexpr (P::kWeightSource == WeightSource::ByDepth) {
      for_own_boxes<P::kColumns / 64, kBlocks>(rank, [&](int panel) {
        copy_box(address + panel * 8192, p_.weight_map(0), first_column_ + 64 * panel, k, batch_, 0, barrier, to);
      });
    } else if constexpr (P::kWeightSource == WeightSource::ByColumn) {
      constexpr int kHalves = P::kAlternates ? 2 : 1;
      constexpr int kRun = P::kRun / kHalves;
      constexpr int kGroups = P::kColumns / (4 * P::kRun);
      const auto first_run = static_cast<int>((batch_ * P::kPackedColumns + p_.weight_column(first_column_)) / kRun);
      for_own_boxes<kGroups * kHalves, kBlocks>(rank, [&](int box) {
        const int half = box % kHalves;
        const int group = box / kHalves;
        copy_box(address + (half * kGroups + group) * 4 * kRun * 128, p_.weight_map(first_column_ + half), k, 0,
                 first_run + 4 * group, 0, barrier, to);
      });
    } else {
      constexpr int kShare = kTermBytes / kBlocks;
      TW_EACH(term, P::kTerms) {
        copy_bulk<kReadOnce>(address + term * kTermBytes + rank * kShare, packed(chunk, term) + rank * kShare, kShare,
                             barrier, to);
      }
    }
  }
#endif

 private:
  template <int kBoxes, int kBlocks, class Copy>
  static TW_INLINE void for_own_boxes(int rank, const Copy& copy) {
    TW_EACH(i, divide_up(kBoxes, kBlocks)) {
      if (kBoxes % kBlocks == 0 || i * kBlocks + rank < kBoxes) copy(i * kBlocks + rank);
    }
  }

  const P& p_;
  Index batch_, first_column_;
  int first_chunk_;
};

/// `kBlocks` blocks of 64 rows by the tile's columns.
template <class P, int kBlocks = 1>
class Products {
 public:
  using T = typename P::Element;
  using Sum = typename P::Sum;
  /// The words that a lane holds of one block's chunk.
  static constexpr int kWords = P::kChunk / 4;

#if TW_CAPABILITY == 90
  /// Starts to multiply a chunk whose rows are in shared memory, swizzled. Both are offsets there.
  TW_INLINE void multiply_staged(int rows, int weights, bool add) {
    if constexpr (kIsSame<T, float>) {
      // The tensor cores would cut floats short rather than round them.
      uint32_t words[kBlocks * kWords];
      const int line = thread_index() % kWarpgroup / kWarp * 16 + lane_index() % 16;
      TW_EACH(block, kBlocks) TW_EACH(step, kSteps) {
        const int cell = Rows::offset(line, 2 * step + lane_index() / 16);
        load_matrices<false>(words + block * kWords + 4 * step,
                             shared_address(shared_memory()) + rows + block * kBlockBytes + cell);
      }
      multiply_held(words, weights, add);
    } else {
      const uint32_t base = matrix_address(shared_memory());
      begin_products();
      TW_EACH(step, kSteps) TW_EACH(block, kBlocks) {
        multiply_shared<T, P::kColumns, Rows, Weights>(sums_ + block * kSums, base + rows + block * kBlockBytes,
                                                       base + weights, 2 * step, add || step > 0);
      }
      commit_products();
    }
  }
#endif

  /// The same for rows that are in registers, as fragments.
  TW_INLINE void multiply_held(uint32_t (&words)[kBlocks * kWords], int weights, bool add) {
    if constexpr (P::kTerms == 2) {
      multiply_exactly(words, weights, add);
    } else {
      if constexpr (kIsSame<T, float>) TW_EACH(i, kBlocks * kWords) words[i] = round_to_tf32(bit_cast<float>(words[i]));
      pin_all(words);
      begin_products();
      start<T>(sums_, words, weights, add);
      commit_products();
      // Staged floats come to the same registers again at once.
      if (kIsSame<T, float> && P::kStagesInput) wait_for_products<0>();
    }
  }

  TW_INLINE void wait() {
    wait_for_products<0>();
    pin_all(sums_);
    if constexpr (P::kWeightSource == WeightSource::ByDepth) gather_runs();
  }

  /// The lane's `i`th value in its `row`th row. Each block has two of those, 8 rows apart.
  TW_INLINE Sum sum(int row, int i) const {
    if constexpr (P::kAlternates) i = i % 2 * (kSums / 4) + i / 2;
    return sums_[row / 2 * kSums + i / 2 * 4 + row % 2 * 2 + i % 2];
  }

 private:
  using Rows = Swizzled<64, 2 * P::kChunk>;
  using Weights = typename TileWeights<P>::Layout;
  static constexpr int kSteps = P::kChunk / 16;
  static constexpr int kSums = P::kColumns / 2;
  static constexpr int kBlockBytes = 64 * P::kChunk * 2;

  /// Of each 4 blocks of 8 columns, a lane has one pair. Afterwards it has the 4 pairs of one block.
  TW_INLINE void gather_runs() {
    static_assert(P::kRun == 8);
    trade<0>();
    trade<1>();
  }
  template <int kTurn>
  TW_INLINE void trade() {
    constexpr int kApart = 4 << kTurn;
    const bool is_upper = (lane_in_quad() >> kTurn & 1) != 0;
    TW_EACH(pair, kBlocks * kSums / 2) {
      const int i = pair / kApart * 2 * kApart + pair % kApart;
      // As values, since a choice between two places would put all the sums in memory.
      const Sum low = sums_[i];
      const Sum high = sums_[i + kApart];
      const Sum traded = shuffle_xor(is_upper ? low : high, 1 << kTurn);
      sums_[i] = is_upper ? traded : low;
      sums_[i + kApart] = is_upper ? high : traded;
    }
  }

  template <class Element>
  static TW_INLINE void start(Sum* sums, const uint32_t* words, int weights, bool add) {
    TW_EACH(step, kSteps) TW_EACH(block, kBlocks) {
      multiply<Element, P::kColumns, Weights>(sums + block * kSums, words + block * kWords + 4 * step,
                                              matrix_address(shared_memory()) + weights, 0, 2 * step, add || step > 0);
    }
  }

  /// With a = a' + a'' and b = b' + b'', where a' and b' fit TF32, a b is a' b' + a'' b + a b'' to 22 bits. The last
  /// two terms are small enough for bfloat16, and make one product of pairs.
  TW_INLINE void multiply_exactly(uint32_t (&words)[kBlocks * kWords], int weights, bool add) {
    uint32_t pairs[kBlocks * kWords];
    TW_EACH(i, kBlocks * kWords) {
      const auto whole = bit_cast<float>(words[i]);
      words[i] = round_to_tf32(whole);
      // The correction of an infinity would turn its product into NaN.
      pairs[i] = math::abs(whole) < 3e38F ? pack_pair<BFloat16>(whole - bit_cast<float>(words[i]), whole) : 0;
    }
    // The tensor cores round each sum toward zero, so only short sums are left to them.
    float part[kBlocks * kSums];
    pin_all(words);
    pin_all(pairs);
    begin_products();
    start<BFloat16>(part, pairs, weights + TileWeights<P>::kTermBytes, false);
    start<float>(part, words, weights, true);
    commit_products();
    wait_for_products<0>();
    pin_all(part);
    TW_EACH(i, kBlocks * kSums) sums_[i] = (add ? sums_[i] : 0) + part[i];
  }

  Sum sums_[kBlocks * kSums];
};

}  // namespace tensorweld
