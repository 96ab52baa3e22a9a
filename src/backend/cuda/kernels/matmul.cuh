// Matrix products and convolutions on the tensor cores, one tile a block.
//
// The weights are packed, and arrive in shared memory while the kernel before still runs. Their columns are ordered
// so that a lane ends with `kRun` neighbouring ones. The input comes one of two ways:
// * Staged: Hopper's copy engine brings a matrix, or a convolution's windows, to shared memory. It has the bandwidth.
// * Direct: generated code loads or computes it straight into the registers that the tensor cores read. It has the
//   least latency and takes any prologue. The weights' K is then ordered so that a lane needs 16 neighbouring bytes.
//
// A problem P gives the following; matmul_tiling.h explains the constants.
//   Element, Sum, Index, rows(), columns(), and what products.cuh says of the weights
//   Input (batch, row, k) if direct; prefetch_input() and copy_input(batch, row, k, address, barrier) if staged
//   kShiftsBack, if the last tile is to end where the rows do
//   Output (batch, row, column), and moments() if kWritesMoments
//   row_moments(), kEpsilon and kCentred if the epilogue reads Moments in kMomentParts parts
#pragma once

#include "backend/cuda/kernels/finisher.cuh"
#include "backend/cuda/kernels/inbox.cuh"
#include "backend/cuda/kernels/matmul_feed.cuh"

namespace tensorweld {

template <class P>
class Matmul {
 public:
  using Index = typename P::Index;

  explicit TW_INLINE Matmul(const P& p) : p_(p) {
    const auto column_tiles = static_cast<uint32_t>(divide_up<Index>(p.columns(), P::kColumns));
    const auto row_tiles =
        static_cast<uint32_t>(divide_up<Index>(p.rows(), 64 * P::kRowGroups * P::kSharers)) * P::kSharers;
    const uint32_t tile = static_cast<uint32_t>(block_x()) / (P::kCluster * P::kSharers) * P::kSharers + sharer_;
    // Neighbouring blocks share the larger operand, so that L2 serves them together.
    const auto batches = static_cast<uint32_t>(p.batches());
    const uint32_t place = !P::kIsBatched             ? tile
                           : P::kBatchesAreNeighbours ? tile / batches
                                                      : tile % (row_tiles * column_tiles);
    first_column_ = static_cast<Index>(P::kSharesWeights ? place / row_tiles : place % column_tiles) * P::kColumns;
    first_row_ =
        static_cast<Index>(P::kSharesWeights ? place % row_tiles : place / column_tiles) * (64 * P::kRowGroups);
    // The last tile may then repeat rows of the one before, with the same results.
    if (P::kShiftsBack) first_row_ = shifted_back<Index>(first_row_, 64 * P::kRowGroups, p.rows());
    batch_ = !P::kIsBatched ? 0 : P::kBatchesAreNeighbours ? tile % batches : tile / column_tiles / row_tiles;
  }

  TW_INLINE void run() {
    const Feed feed({p_, batch_, first_column_, rank_ * P::kRounds * P::kDepthGroups});
    if (!P::kWeightsAreEarly) wait_for_earlier_waves(p_);
    feed.start();
    inbox_.expect(divide_up(kPieces - rank_, P::kCluster) * kSlotsPerPiece);
    sync_block();
    feed.meet_sharers();
    if constexpr (Feed::kHasOwnWarp) {
      if (warp_ == Feed::kReaders) return run_feed(feed);
    }
    if constexpr (kSlices == 1) {
      run_whole(feed);
    } else {
      run_shared(feed);
    }
  }

 private:
  using Feed = MatmulFeed<P>;
  using Sum = typename P::Sum;
  static constexpr int kSlices = P::kDepthGroups * P::kCluster;

  // Where K is shared out, the tile is cut into slabs of 8 rows and each slab into kParts pieces. One warp of the
  // cluster adds up each piece, always in the same order, and finishes it.
  static constexpr int kPieces = 8 * P::kRowGroups * P::kParts;
  static constexpr int kPieceColumns = P::kColumns / P::kParts;
  static constexpr int kSlotsPerPiece = kSlices * kPieceColumns / 16 * kWarp;
  static_assert(kSlices == 1 || kPieces <= Feed::kReaders * P::kCluster);

  TW_INLINE void run_feed(const Feed& feed) const {
    // Where the others open the inbox only after some copies, this warp makes those copies first. It then cannot
    // deadlock even if arriving at the cluster's barrier blocks, as under a sanitizer.
    if (P::kInboxDisplacedRounds == 0) inbox_.open();
    feed.run(p_, [&]([[maybe_unused]] int round, [[maybe_unused]] uint32_t address, [[maybe_unused]] uint32_t barrier) {
      if constexpr (P::kStagesInput) p_.copy_input(batch_, first_row_, first_k(round), address, barrier);
    });
    if (P::kInboxDisplacedRounds > 0) inbox_.open();
    inbox_.wait_until_all_are_open();
    if (kSlices > 1) inbox_.collect(false);
  }

  TW_INLINE void run_whole(const Feed& feed) {
    Finisher<P, 2, P::kColumns> finisher(
        batch_, [&](int /*pair*/) { return own_row(0); }, first_column_);
    multiply_tile(feed, finisher, true);
    finisher.finish(p_, [&](int half, int i) { return products_.sum(half, i); });
  }

  TW_INLINE void run_shared(const Feed& feed) {
    constexpr int kFours = kPieceColumns / 16;
    const bool finishes = warp_ * P::kCluster + rank_ < kPieces;
    const int own = least(warp_ * P::kCluster + rank_, kPieces - 1);
    Finisher<P, 1, kPieceColumns> finisher(
        batch_, [&](int /*pair*/) { return first_row_ + own / P::kParts * 8 + quad_index(); },
        first_column_ + own % P::kParts * kPieceColumns);
    if (P::kInboxDisplacedRounds == 0) inbox_.open();
    multiply_tile(feed, finisher, finishes);
    if (P::kInboxDisplacedRounds == P::kRounds) inbox_.open();

    const auto slot = [](int warp, int slice, int four) {
      return warp * kSlotsPerPiece + (slice * kFours + four) * kWarp + lane_index();
    };
    inbox_.wait_until_all_are_open();
    TW_EACH(half, 2) TW_EACH(part, P::kParts) TW_EACH(four, kFours) {
      const int to = (2 * row_warp() + half) * P::kParts + part;
      Vec<float, 4> values;
      TW_EACH(i, 4) values.set(i, bit_cast<float>(products_.sum(half, 4 * (part * kFours + four) + i)));
      inbox_.post(to % P::kCluster * P::kSharers + sharer_,
                  slot(to / P::kCluster, rank_ * P::kDepthGroups + depth_group(), four), values);
    }
    inbox_.collect(finishes);
    if (!finishes) return;
    Sum sums[4 * kFours];
    TW_EACH(slice, kSlices) TW_EACH(four, kFours) {
      const auto values = bit_cast<Vec<Sum, 4>>(inbox_.take(slot(warp_, slice, four)));
      TW_EACH(i, 4) sums[4 * four + i] = slice == 0 ? values[i] : sums[4 * four + i] + values[i];
    }
    finisher.finish(p_, [&](int /*row*/, int i) { return sums[i]; });
  }

  /// Leaves this warpgroup's share of the product in `products_`, and the finisher's operands in its registers.
  template <class F>
  TW_INLINE void multiply_tile(const Feed& feed, F& finisher, bool finishes) {
    DirectInput inputs[P::kAhead];
    TW_EACH(round, P::kAhead) prepare(inputs[round], round);
    if (finishes) finisher.prepare(p_);
    follow_previous_kernel(p_);
    TW_EACH(round, P::kAhead) fetch(inputs[round]);
    if (finishes) finisher.fetch(p_);

    // Short loops unroll whole, which turns the index arithmetic of each round into constants.
    constexpr int kTurn = P::kRounds <= 16 || P::kWeightsAreResident ? P::kRounds : P::kAhead;
    // A round is retired while the next one runs, unless its registers are needed again at once.
    constexpr int kLag = P::kStagesInput || P::kAhead > 1 ? 1 : 0;
    constexpr int kRefilledRounds = P::kStagesInput ? 0 : P::kRounds - P::kAhead;
    constexpr int kInboxRounds = P::kInboxDisplacedRounds < P::kRounds ? P::kInboxDisplacedRounds : 0;
    _Pragma("unroll 1") for (int first = 0; first < P::kRounds; first += kTurn) {
      TW_EACH(i, kTurn) {
        const int round = first + i;
        if (P::kRounds % kTurn != 0 && round >= P::kRounds) break;
        multiply_round(feed, inputs[i % P::kAhead], round);
        const int done = round - kLag;
        if (done < 0 || done >= greatest(greatest(kRefilledRounds, kInboxRounds), Feed::kDisplacedRounds)) continue;
        wait_for_products<kLag>();
        feed.release(done);
        if (done + 1 == kInboxRounds) inbox_.open();
        if (done < kRefilledRounds) {
          DirectInput& next = inputs[(i + P::kAhead - kLag) % P::kAhead];
          prepare(next, done + P::kAhead);
          fetch(next);
        }
      }
    }
    if (finishes) finisher.anticipate(p_);
    products_.wait();
  }

  static constexpr int kLoads = P::kChunk / 32;
  static constexpr int kCellElements = 16 / sizeof(typename P::Element);
  using DirectInput = typename P::Input[kLoads][2];

  TW_INLINE void prepare([[maybe_unused]] DirectInput& input, [[maybe_unused]] int round) const {
    if constexpr (!P::kStagesInput) {
      TW_EACH(load, kLoads) TW_EACH(half, 2) {
        const Index cell = first_k(round) / 8 + 4 * load + lane_in_quad();
        input[load][half].prepare(p_, batch_, least(own_row(half), p_.rows() - 1), cell * kCellElements);
      }
    }
  }
  TW_INLINE void fetch([[maybe_unused]] DirectInput& input) const {
    if constexpr (!P::kStagesInput) TW_EACH(load, kLoads) TW_EACH(half, 2) input[load][half].fetch(p_);
  }

  TW_INLINE void multiply_round(const Feed& feed, [[maybe_unused]] DirectInput& input, int round) {
    const int weights = Feed::weights(round) + depth_group() * Feed::kChunkBytes;
    if constexpr (P::kStagesInput) {
      feed.acquire(round);
      products_.multiply_staged(Feed::input(round) + row_warp() / 4 * 64 * P::kChunk * 2, weights, round > 0);
    } else {
      uint32_t words[8 * kLoads];
      TW_EACH(load, kLoads) TW_EACH(half, 2) {
        const auto cell = bit_cast<Vec<uint32_t, 4>>(input[load][half].finish(p_));
        TW_EACH(word, 4) words[8 * load + 2 * word + half] = cell[word];
      }
      feed.acquire(round);
      products_.multiply_held(words, weights, round > 0);
    }
  }

  TW_INLINE int row_warp() const { return warp_ % (4 * P::kRowGroups); }
  TW_INLINE int depth_group() const { return P::kDepthGroups == 1 ? 0 : warp_ / (4 * P::kRowGroups); }
  TW_INLINE Index own_row(int half) const { return first_row_ + 16 * row_warp() + 8 * half + quad_index(); }
  TW_INLINE Index first_k(int round) const {
    return ((rank_ * P::kRounds + round) * P::kDepthGroups + depth_group()) * P::kChunk;
  }

  const P& p_;
  const Inbox<P::kCluster> inbox_{P::kInboxOffset, P::kBarrierOffset};
  const int warp_ = warp_index();
  const int sharer_ = static_cast<int>(static_cast<uint32_t>(block_x()) % P::kSharers);
  const int rank_ = static_cast<int>(static_cast<uint32_t>(block_x()) / P::kSharers % P::kCluster);
  Index batch_, first_row_, first_column_;
  Products<P> products_;
};

}  // namespace tensorweld
