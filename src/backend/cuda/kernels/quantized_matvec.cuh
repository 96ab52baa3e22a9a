// Products of a few rows by weights of 4 or 8 bits, at the speed of memory.
//
// A warp takes a tile of 16 columns, and kSteps steps of 128 along the depth in each of kTurns turns. A block has kRows
// rows and kTiles tiles, with kSplit warps for each. The first turn's weights are in registers before the kernel before
// has ended.
//
// Unpacking is one mask for two weights: a level in a half's low bits is a subnormal number, which the tensor cores
// take as it is. In each step a lane holds a run of 32 levels of 2 columns. The right operand is block-diagonal, so
// that each lane gets the sums of its own run, with two lines of the input, and applies its own scales.
//
// levels() are [tile, step, load, lane, 16 bytes]. With 4 bits, a byte has both of the lane's columns and a load is
// half a run. With 8 bits, two loads of the first column come before two of the second. groups() are [tile, group,
// column] of a scale and a zero point, and a group has kGroup of the depth.
//
// P also gives Element, kRows, kDepth, kWidth, rows(), columns(), and the accessors Input (0, row, k), Gain (k) and
// Output (0, row, column). If kMeasuresInput, it finds the Moments of each row, by kEpsilon and kCentred.
#pragma once

#include "backend/cuda/kernels/row_measures.cuh"

namespace tensorweld {

template <class P>
class QuantizedMatvec {
 public:
  using Index = typename P::Index;
  using T = typename P::Element;

  explicit TW_INLINE QuantizedMatvec(const P& p) : p_(p) {}

  TW_INLINE void run() {
    load_turn(0);
    const int row = thread_index() / (kBlockColumns / P::kWidth);
    const int place = thread_index() % (kBlockColumns / P::kWidth) * P::kWidth;
    const Index column = column_block_ * kBlockColumns + place;
    const bool finishes = row < P::kRows && first_row_ + row < p_.rows() && column < p_.columns();
    typename P::Output output;
    if (finishes) output.prepare(p_, 0, first_row_ + row, column);
    measures_.prepare(p_, first_row_);

    follow_previous_kernel(p_);
    fetch_inputs();
    if (finishes) output.fetch(p_);
    measures_.fetch(p_);
    multiply_turn(0);
    for (int turn = 1; turn < P::kTurns; ++turn) {
      load_turn(turn);
      fetch_inputs();
      sync_block();
      multiply_turn(turn);
    }

    TW_EACH(i, P::kRows) {
      const Vec<float, 2> pair{across_lanes<Sum, 4>(products_[i][0]), across_lanes<Sum, 4>(products_[i][1])};
      if (lane_in_quad() == 0) write(&shared_.products[warp_][i][2 * quad_index()], pair);
    }
    sync_block();
    if (!finishes) return;
    Vec<float, P::kWidth> product;
    TW_EACH(i, P::kWidth) {
      float sum = 0;
      TW_EACH(part, P::kSplit) sum += shared_.products[place / kTile * P::kSplit + part][row][place % kTile + i];
      product.set(i, sum);
    }
    float sums[2] = {};
    if (P::kMeasuresInput) TW_EACH(warp, kWarps) TW_EACH(i, 2) sums[i] += shared_.measures[warp][2 * row + i];
    output.finish(p_, product, true, measures_.moments(row, sums[0], sums[1]));
  }

 private:
  static constexpr int kTile = 16;
  static constexpr int kRun = 32;
  static constexpr int kStep = 4 * kRun;
  static constexpr int kLoads = P::kBits / 2;
  static constexpr int kAllSteps = divide_up(P::kDepth, kStep);
  static constexpr int kGroups = divide_up(P::kDepth, P::kGroup);
  static constexpr int kChunk = P::kSplit * P::kSteps * kStep;
  static constexpr int kWarps = P::kTiles * P::kSplit;
  static constexpr int kBlockColumns = P::kTiles * kTile;
  static constexpr int kVectors = divide_up(kChunk / 8, kWarps* kWarp);
  // A float32 row takes two lines of halves: the rounded values, and what rounding left.
  static constexpr int kLinesInRow = sizeof(T) / 2;
  static constexpr int kLines = P::kRows * kLinesInRow;
  static constexpr int kPairs = divide_up(kLines, 2);

  struct Shared {
    Vec<Half, 8> lines[kLines][kChunk / 8 + 1];  // The odd length puts a pair of lines in different banks.
    /// Of each run: what a product with its levels must be multiplied by, and the sum of its values.
    Vec<float, 2> runs[P::kRows][kChunk / kRun];
    float products[kWarps][P::kRows][kTile];
    float measures[kWarps][2 * P::kRows];
  };
  static_assert(sizeof(Shared) <= P::kSharedBytes);

  TW_INLINE int step_in_chunk(int step) const { return warp_ % P::kSplit * P::kSteps + step; }
  static TW_INLINE int vector_in_chunk(int vector) { return vector * kWarps * kWarp + thread_index(); }
  static TW_INLINE bool is_in_chunk(int vector) {
    return kVectors * kWarps * kWarp == kChunk / 8 || vector_in_chunk(vector) < kChunk / 8;
  }
  static TW_INLINE int k_of(int turn, int vector) { return turn * kChunk + vector_in_chunk(vector) * 8; }
  static TW_INLINE bool inside(int turn, int vector) {
    return is_in_chunk(vector) && (P::kTurns * kChunk == P::kDepth || k_of(turn, vector) < P::kDepth);
  }

  TW_INLINE void load_turn(int turn) {
    const Index tile =
        least<Index>(column_block_ * P::kTiles + warp_ / P::kSplit, divide_up<Index>(p_.columns(), kTile) - 1);
    TW_EACH(i, P::kSteps) {
      // Past the depth, the input is zero and any weights will do.
      int step = turn * (kChunk / kStep) + step_in_chunk(i);
      if (P::kTurns * kChunk > kAllSteps * kStep) step = least(step, kAllSteps - 1);
      TW_EACH(load, kLoads) {
        const Index line = (tile * kAllSteps + step) * kLoads + load;
        load_weights<P::kWeightsAreReadOnce>(levels_[i][load], p_.levels() + (line * kWarp + lane_index()) * 16);
      }
      int group = divide_index(step * kStep + lane_in_quad() * kRun, P::kGroup);
      if (P::kDepth % kStep != 0) group = least(group, kGroups - 1);
      groups_[i] = read<4>(p_.groups() + ((tile * kGroups + group) * kTile + 2 * quad_index()) * 2);
    }
    TW_EACH(vector, kVectors) {
      const int k = inside(turn, vector) ? k_of(turn, vector) : 0;
      gains_[vector].prepare(p_, k);
      TW_EACH(row, P::kRows) inputs_[vector][row].prepare(p_, 0, least(first_row_ + row, p_.rows() - 1), k);
    }
  }
  TW_INLINE void fetch_inputs() {
    TW_EACH(vector, kVectors) {
      gains_[vector].fetch(p_);
      TW_EACH(row, P::kRows) inputs_[vector][row].fetch(p_);
    }
  }

  TW_INLINE void multiply_turn(int turn) {
    TW_EACH(vector, kVectors) TW_EACH(row, P::kRows) stage(turn, vector, row);
    if (P::kMeasuresInput && turn == P::kTurns - 1) {
      TW_EACH(i, 2 * P::kRows) {
        const float total = across_lanes<Sum, kWarp>(measures_.sums()[i]);
        if (lane_index() == 0) shared_.measures[warp_][i] = total;
      }
    }
    sync_block();
    TW_EACH(step, P::kSteps) TW_EACH(pair, kPairs) multiply(step, pair);
  }

  /// Puts a vector of the input into shared memory as halves, with each run scaled by a power of two to fill their
  /// range.
  TW_INLINE void stage(int turn, int vector, int row) {
    float values[8] = {};
    if (inside(turn, vector)) {
      const auto input = inputs_[vector][row].finish(p_);
      const auto gain = gains_[vector].finish(p_);
      TW_EACH(i, 8) {
        measures_.add(row, widen(input[i]));
        values[i] = widen(input[i]) * widen(gain[i]);
      }
    }
    float peak = math::abs(values[0]);
    TW_EACH(i, 7) peak = math::maximum(peak, math::abs(values[i + 1]));
    const uint32_t exponent = least(greatest(bit_cast<uint32_t>(across_lanes<Max, kRun / 8>(peak)) >> 23, 14U), 244U);
    // The peak goes to [2^14, 2^15).
    const auto factor = bit_cast<float>((268 - exponent) << 23);
    const int place = vector_in_chunk(vector);
    // A mask takes every other byte of a word, so the middle two of each four values change places.
    Vec<float, 8> rest;
    TW_EACH(i, 8) rest.set(i, values[i / 4 * 4 + i % 2 * 2 + i / 2 % 2] * factor);
    // The sum is of the rounded values, so that a zero point cancels exactly.
    float sum = 0;
    TW_EACH(line, kLinesInRow) {
      const Vec<Half, 8> rounded = to_vector<Half, 8>(rest);
      if (is_in_chunk(vector)) shared_.lines[row * kLinesInRow + line][place] = rounded;
      TW_EACH(i, 8) sum += widen(rounded[i]), rest.set(i, rest[i] - widen(rounded[i]));
    }
    // A level of 1 counts as 2^-24.
    const auto unit = bit_cast<float>((exponent + 10) << 23);
    sum = across_lanes<Sum, kRun / 8>(sum) * 0x1p-24F * unit;
    if (is_in_chunk(vector) && lane_in_quad() == 0) shared_.runs[row][place / (kRun / 8)] = {unit, sum};
  }

  /// The lowest bit of a column's levels in a half. Tensor cores keep fewer digits of a smaller subnormal number, so
  /// for float32 a shift pays.
  static TW_INLINE constexpr int place_of(int column) {
    return kLinesInRow == 2 ? 10 - P::kBits : column * (8 - P::kBits);
  }
  /// A column's levels from the even or the odd bytes of a word.
  static TW_INLINE uint32_t halves(uint32_t word, int column, int byte) {
    const int shift = 8 * byte + column * (8 - P::kBits) - place_of(column);
    return (shift < 0 ? word << -shift : word >> shift) & ((1U << P::kBits) - 1) * 0x10001U << place_of(column);
  }

  TW_INLINE void multiply(int step, int pair) {
    const int run = step_in_chunk(step) * 4 + lane_in_quad();
    const int line = 2 * pair + quad_index() % 2;
    const bool is_diagonal = quad_index() / 2 == lane_in_quad() && line < kLines;
    float sums[4] = {};
    TW_EACH(i, kRun / 8) if (is_diagonal) diagonal_[i] = shared_.lines[line][run * (kRun / 8) + i];
    TW_EACH(i, kRun / 4) {
      const uint32_t first = levels_[step][i / 4][i % 4];
      const uint32_t second = levels_[step][kLoads - 2 + i / 4][i % 4];
      const uint32_t levels[4] = {halves(first, 0, 0), halves(second, 1, 0), halves(first, 0, 1), halves(second, 1, 1)};
      mma<Half>(sums, levels, diagonal_[i / 2].words[i % 2 * 2], diagonal_[i / 2].words[i % 2 * 2 + 1]);
    }
    TW_EACH(i, 2 / kLinesInRow) {
      const int row = 2 * pair / kLinesInRow + i;
      if (row >= P::kRows) continue;
      const Vec<float, 2> about = shared_.runs[row][run];
      TW_EACH(column, 2) {
        const float sum = kLinesInRow == 2 ? sums[2 * column] + sums[2 * column + 1] : sums[2 * column + i];
        const float unit = about[0] * (1.F / static_cast<float>(1 << place_of(column)));
        const float centred = sum * unit - widen(groups_[step][2 * column + 1]) * about[1];
        products_[row][column] += widen(groups_[step][2 * column]) * centred;
      }
    }
  }

  const P& p_;
  Shared& shared_ = *reinterpret_cast<Shared*>(shared_memory());
  // Neighbouring blocks share their weights through L2.
  const Index row_blocks_ = divide_up<Index>(p_.rows(), P::kRows);
  const Index first_row_ = block_x() % row_blocks_ * P::kRows;
  const Index column_block_ = block_x() / row_blocks_;
  const int warp_ = thread_index() / kWarp;
  uint32_t levels_[P::kSteps][kLoads][4];
  Vec<T, 4> groups_[P::kSteps];
  typename P::Input inputs_[kVectors][P::kRows];
  typename P::Gain gains_[kVectors];
  /// The right operand. It stays zero in the lanes off the diagonal.
  Vec<Half, 8> diagonal_[kRun / 8] = {};
  float products_[P::kRows][2] = {};
  RowMeasures<P> measures_;
};

}  // namespace tensorweld
