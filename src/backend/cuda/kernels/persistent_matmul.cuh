// Hopper's matmul for many tiles. One block stays on each multiprocessor and takes tile after tile, so the copy engine
// never stops. Its kTeams teams take the tiles in turn: while one multiplies, the others run their epilogues.
//
// A team has kRowGroups warpgroups of kRowBlocks times 64 rows. The blocks of a cluster have the same columns, and each
// brings its part of the weights to all. Where kWeightsAreResident, a block keeps one tile of columns throughout.
//
// P is as in matmul.cuh, with a staged input, and also gives blocks(), runs_backward(), kBand and the registers.
// If kSkipsRows, tiles are made of the groups of 16 rows that live_groups() lists, as live_rows.cuh leaves them.
#pragma once

#include "backend/cuda/kernels/finisher.cuh"
#include "backend/cuda/kernels/products.cuh"

namespace tensorweld {

template <class P>
class PersistentMatmul {
 public:
  using Index = typename P::Index;

  explicit TW_INLINE PersistentMatmul(const P& p) : p_(p) {}

  TW_INLINE void run() {
    if (thread_index() == 0) {
      barrier_init(weights_full(), 1);
      TW_EACH(team, P::kTeams) barrier_init(turn(team), kTeamWarps);
      TW_EACH(stage, P::kStages) {
        barrier_init(full(stage), 1);
        barrier_init(spent(stage), kTeamWarps * P::kCluster);
      }
      publish_barriers();
      p_.prefetch_input();
    }
    sync_block();
    if constexpr (P::kCluster > 1) {
      cluster_arrive();
      cluster_wait();
    }
    if (warp_ >= P::kTeams * kTeamWarps) {
      release_registers<P::kFeedRegisters>();
      if (warp_ == P::kTeams * kTeamWarps && elect_one_lane()) feed();
    } else {
      claim_registers<P::kTeamRegisters>();
      multiply_tiles();
    }
  }

 private:
  using Weights = TileWeights<P>;
  static constexpr int kTeamWarps = 4 * P::kRowGroups;
  static constexpr int kGroupRows = 64 * P::kRowBlocks;
  static constexpr int kRows = kGroupRows * P::kRowGroups;
  static constexpr int kInputBytes = kRows * P::kChunk * 2;
  static constexpr int kStageBytes = kInputBytes + (P::kWeightsAreResident ? 0 : Weights::kChunkBytes);

  struct Tile {
    Index batch, row, column;
  };

  /// A place in the ring of stages.
  struct Slot {
    int stage, parity;

    static TW_INLINE Slot of(uint32_t round) {
      return {static_cast<int>(round % P::kStages), static_cast<int>(round / P::kStages % 2)};
    }
    TW_INLINE void advance() {
      const bool wraps = stage == P::kStages - 1;
      stage = wraps ? 0 : stage + 1;
      parity ^= wraps ? 1 : 0;
    }
  };

  TW_INLINE uint32_t row_tiles() const { return divide_up<Index>(rows_, kRows * P::kCluster); }
  TW_INLINE uint32_t column_tiles() const { return divide_up<Index>(p_.columns(), P::kColumns); }
  TW_INLINE uint32_t tiles() const { return p_.batches() * row_tiles() * column_tiles(); }
  /// The number, among all tiles, of the block's `count`th.
  TW_INLINE uint32_t number(uint32_t count) const {
    return block_x() / P::kCluster + count * (p_.blocks() / P::kCluster);
  }

  /// Tiles run down bands of kBand rows of tiles, so that those in work at one time share their operands in L2.
  TW_INLINE Tile tile_at(uint32_t place) const {
    if (p_.runs_backward()) place = tiles() - 1 - place;
    const uint32_t batch = P::kIsBatched ? place / (row_tiles() * column_tiles()) : 0;
    place -= batch * row_tiles() * column_tiles();
    const uint32_t first = place / (P::kBand * column_tiles()) * P::kBand;
    const uint32_t height = P::kBand == 1 ? 1 : least<uint32_t>(P::kBand, row_tiles() - first);
    place -= first * column_tiles();
    const Index row = static_cast<Index>((first + place % height) * P::kCluster + rank_) * kRows;
    return {static_cast<Index>(batch), P::kShiftsBack ? shifted_back<Index>(row, kRows, rows_) : row,
            static_cast<Index>(place / height) * P::kColumns};
  }

  TW_INLINE void follow() {
    follow_previous_kernel(p_);
    if constexpr (P::kSkipsRows) rows_ = 16 * p_.live_groups()[0];
  }

  /// Where the group of 16 rows that starts at a tile's `row` really lies.
  TW_INLINE Index source_of(Index row) const {
    if constexpr (P::kSkipsRows) return row < rows_ ? p_.live_groups()[1 + row / 16] : p_.rows();
    return row;
  }

  TW_INLINE void feed() {
    if constexpr (P::kWeightsAreResident) {
      const Weights weights(p_, 0, tile_at(number(0)).column, 0);
      barrier_expect(weights_full(), P::kRounds * Weights::kChunkBytes);
      for (int round = 0; round < P::kRounds; ++round) copy_weights(weights, round, 0, weights_full());
    }
    follow();
    // In the first time round the ring, this waits for the phase before a barrier's first, which counts as over.
    Slot slot{0, 1};
    for (uint32_t count = 0; number(count) < tiles(); ++count) {
      const Tile tile = tile_at(number(count));
      const Weights weights(p_, tile.batch, tile.column, 0);
      constexpr int kCopies = P::kSkipsRows ? kRows / 16 : 1;
      Index sources[kCopies];
      TW_EACH(i, kCopies) sources[i] = source_of(tile.row + 16 * i);
      _Pragma("unroll 1") for (int round = 0; round < P::kRounds; ++round, slot.advance()) {
        barrier_wait(spent(slot.stage), slot.parity);
        barrier_expect(full(slot.stage), kStageBytes);
        TW_EACH(i, kCopies) {
          p_.copy_input(tile.batch, sources[i], round * P::kChunk,
                        base_ + input(slot.stage) + i * (kInputBytes / kCopies), full(slot.stage));
        }
        if (!P::kWeightsAreResident) copy_weights(weights, round, slot.stage, full(slot.stage));
      }
    }
    // The block must outlive what the cluster's other blocks send to its barriers.
    for (int i = 0; P::kCluster > 1 && i < P::kStages; ++i, slot.advance())
      barrier_wait(spent(slot.stage), slot.parity);
  }

  TW_INLINE void copy_weights(const Weights& weights, int round, int stage, uint32_t barrier) const {
    weights.template copy<false>(round, base_ + weights_at(round, stage), barrier, Blocks<P::kCluster>{}, rank_);
  }

  TW_INLINE void multiply_tiles() {
    const int team = warp_ / kTeamWarps;
    const int first_row = warp_ % kTeamWarps / 4 * kGroupRows;
    follow();
    if (P::kWeightsAreResident) barrier_wait(weights_full(), 0);
    int turn_parity = team == 0 ? 1 : 0;
    _Pragma("unroll 1") for (uint32_t count = team; number(count) < tiles(); count += P::kTeams, turn_parity ^= 1) {
      const Tile tile = tile_at(number(count));
      Finisher<P, 2 * P::kRowBlocks, P::kColumns> finisher(
          tile.batch,
          [&](int block) { return source_of(tile.row + first_row + 64 * block + warp_ % 4 * 16) + quad_index(); },
          tile.column);
      finisher.prepare(p_);
      finisher.fetch(p_);
      // A barrier tells only the parity of its phase, so a team must not look at the ring before its turn.
      if (P::kTeams > 1) barrier_wait(turn(team), turn_parity);

      Products<P, P::kRowBlocks> products;
      Slot slot = Slot::of(count % (2 * P::kStages) * P::kRounds);
      int last_stage = 0;
      constexpr int kUnrolled = P::kRounds <= 4 ? P::kRounds : 1;
      _Pragma("unroll kUnrolled") for (int round = 0; round < P::kRounds; ++round, slot.advance()) {
        barrier_wait(full(slot.stage), slot.parity);
        products.multiply_staged(input(slot.stage) + first_row * P::kChunk * 2, weights_at(round, slot.stage),
                                 round > 0);
        wait_for_products<1>();
        if (round > 0) release(last_stage);
        last_stage = slot.stage;
      }
      if (P::kTeams > 1 && lane_index() == 0) barrier_arrive(turn((team + 1) % P::kTeams));
      products.wait();
      release(last_stage);
      finisher.anticipate(p_);
      finisher.finish(p_, [&](int row, int i) { return products.sum(row, i); });
    }
  }

  TW_INLINE void release(int stage) const { arrive_at(Blocks<P::kCluster>{}, spent(stage)); }

  static TW_INLINE int input(int stage) { return stage * kStageBytes; }
  static TW_INLINE int weights_at(int round, int stage) {
    return P::kWeightsAreResident ? input(P::kStages) + round * Weights::kChunkBytes : input(stage) + kInputBytes;
  }
  TW_INLINE uint32_t full(int stage) const { return base_ + P::kBarrierOffset + 16 * stage; }
  TW_INLINE uint32_t spent(int stage) const { return full(stage) + 8; }
  TW_INLINE uint32_t weights_full() const { return full(P::kStages); }
  TW_INLINE uint32_t turn(int team) const { return weights_full() + 8 * (1 + team); }

  const P& p_;
  /// Those that it takes. A block's columns, where it keeps them, do not depend on their number.
  Index rows_ = p_.rows();
  const uint32_t base_ = shared_address(shared_memory());
  const int warp_ = warp_index();
  const int rank_ = static_cast<int>(static_cast<uint32_t>(block_x()) % P::kCluster);
};

}  // namespace tensorweld
