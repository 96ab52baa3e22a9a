// Brings the operands of a matmul's rounds into shared memory. matmul.cuh describes the problem P.
#pragma once

#include "backend/cuda/kernels/products.cuh"

namespace tensorweld {

/// Where each round's operands lie. A stage holds one round's input, if that is staged, and then its weights.
///
/// The stages form a ring, unless all the weights are resident. Then the later weights follow the stages, and the
/// later inputs overwrite the stages as those are used up:
///
///   | in0 w0 in1 w1 ... in4 w4 | w5 ... w11 |
///   | in5 in6 ... in11 |
template <class P>
struct StageLayout {
  static constexpr int kInputBytes = P::kStagesInput ? P::kRowGroups * 64 * P::kChunk * 2 : 0;
  static constexpr int kChunkBytes = TileWeights<P>::kChunkBytes;
  static constexpr int kTermBytes = TileWeights<P>::kTermBytes;
  static constexpr int kWeightBytes = P::kDepthGroups * kChunkBytes;
  static constexpr int kStageBytes = kInputBytes + kWeightBytes;

  static TW_INLINE int input(int round) {
    if (P::kWeightsAreResident && round >= P::kStages) return (round - P::kStages) * kInputBytes;
    return round % P::kStages * kStageBytes;
  }
  static TW_INLINE int weights(int round) {
    if (P::kWeightsAreResident && round >= P::kStages) return P::kStages * kInputBytes + round * kWeightBytes;
    return input(round) + kInputBytes;
  }
  /// The last round whose memory a round past the first kStages takes over.
  static TW_INLINE constexpr int displaced_by(int round) {
    return P::kWeightsAreResident ? ((round - P::kStages + 1) * kInputBytes - 1) / kStageBytes : round - P::kStages;
  }
  static constexpr int kDisplacedRounds = P::kRounds > P::kStages ? displaced_by(P::kRounds - 1) + 1 : 0;
};

#if TW_CAPABILITY == 90

/// One more warp drives the copy engine, and barriers that count bytes tell the others what has arrived.
///
/// kSharers neighbouring blocks of the cluster have the same columns. Each copies its part of the weights to all, which
/// spares L2.
template <class P>
class MatmulFeed : public StageLayout<P> {
  using Layout = StageLayout<P>;
  static constexpr int kEarlyRounds = P::kWeightsAreResident ? P::kRounds : P::kStages;

 public:
  static constexpr int kReaders = 4 * P::kRowGroups * P::kDepthGroups;
  static constexpr bool kHasOwnWarp = true;

  explicit TW_INLINE MatmulFeed(const TileWeights<P>& weights) : weights_(weights) {}

  /// The block must synchronise after this.
  TW_INLINE void start() const {
    if (thread_index() != kReaders * kWarp) return;
    TW_EACH(round, kEarlyRounds) {
      barrier_init(full(round), 1);
      if (round < Layout::kDisplacedRounds) barrier_init(spent(round), kReaders * P::kSharers);
    }
    publish_barriers();
  }

  /// Every thread calls this after that.
  TW_INLINE void meet_sharers() const {
    if constexpr (P::kSharers > 1) {
      cluster_arrive();
      cluster_wait();
    }
  }

  /// The work of the extra warp. `copy_input(round, address, barrier)` starts the copy of a staged input.
  template <class CopyInput>
  TW_INLINE void run(const P& p, const CopyInput& copy_input) const {
    if (elect_one_lane()) {
      if constexpr (P::kStagesInput) p.prefetch_input();
      TW_EACH(round, kEarlyRounds) copy_weights(round);
    }
    follow_previous_kernel(p);
    if (elect_one_lane()) {
      TW_EACH(round, P::kStages) copy_input(round, base_ + Layout::input(round), full(round));
      constexpr int kUnrolled = P::kWeightsAreResident ? P::kRounds : 1;
      _Pragma("unroll kUnrolled") for (int round = P::kStages; round < P::kRounds; ++round) {
        const int displaced = Layout::displaced_by(round);
        barrier_wait(spent(displaced), parity(displaced));
        if (!P::kWeightsAreResident) copy_weights(round);
        copy_input(round, base_ + Layout::input(round), full(round));
      }
    }
    sync_warp();
  }

  TW_INLINE void acquire(int round) const { barrier_wait(full(round), parity(round)); }
  /// The warp's products of `round` are complete.
  TW_INLINE void release(int round) const {
    if (round < Layout::kDisplacedRounds) arrive_at(sharers_, spent(round));
  }

 private:
  static TW_INLINE int parity(int round) { return round / kEarlyRounds % 2; }
  TW_INLINE uint32_t full(int round) const { return base_ + P::kBarrierOffset + 16 * (1 + round % kEarlyRounds); }
  TW_INLINE uint32_t spent(int round) const { return full(round) + 8; }
  TW_INLINE void copy_weights(int round) const {
    barrier_expect(full(round), Layout::kStageBytes);
    TW_EACH(group, P::kDepthGroups) {
      weights_.template copy<P::kWeightsAreReadOnce>(round * P::kDepthGroups + group,
                                                     base_ + Layout::weights(round) + group * Layout::kChunkBytes,
                                                     full(round), sharers_, sharer_);
    }
  }

  const uint32_t base_ = shared_address(shared_memory());
  const int sharer_ = static_cast<int>(static_cast<uint32_t>(block_x()) % P::kSharers);
  const Blocks<P::kSharers> sharers_{static_cast<int>(static_cast<uint32_t>(block_x()) % (P::kSharers * P::kCluster)) -
                                     sharer_};
  TileWeights<P> weights_;
};

#else

/// Every thread copies its share of the weights, and the block meets once a round.
template <class P>
class MatmulFeed : public StageLayout<P> {
  using Layout = StageLayout<P>;
  static_assert(!P::kStagesInput && (P::kWeightsAreResident ? P::kStages == P::kRounds : P::kStages >= 2));

 public:
  static constexpr int kReaders = 4 * P::kRowGroups * P::kDepthGroups;
  static constexpr bool kHasOwnWarp = false;

  explicit TW_INLINE MatmulFeed(const TileWeights<P>& weights) : weights_(weights) {}

  TW_INLINE void start() const {
    for (int round = 0; round < (P::kWeightsAreResident ? P::kRounds : P::kStages - 1); ++round) copy_weights(round);
  }
  TW_INLINE void meet_sharers() const {}
  TW_INLINE void acquire(int round) const {
    if (P::kWeightsAreResident && round > 0) return;
    wait_for_copies<P::kWeightsAreResident ? 0 : P::kStages - 2>();
    sync_block();
    if (!P::kWeightsAreResident) copy_weights(round + P::kStages - 1);
  }
  TW_INLINE void release(int /*round*/) const {}

 private:
  TW_INLINE void copy_weights(int round) const {
    constexpr int kThreads = kReaders * kWarp;
    if (round < P::kRounds) {
      TW_EACH(block, P::kDepthGroups * P::kTerms) TW_EACH(i, divide_up(Layout::kTermBytes, 16 * kThreads)) {
        const int byte = 16 * (i * kThreads + thread_index());
        if (byte >= Layout::kTermBytes) continue;
        copy_async(shared_address(shared_memory()) + Layout::weights(round) + block * Layout::kTermBytes + byte,
                   weights_.packed(round * P::kDepthGroups + block / P::kTerms, block % P::kTerms) + byte, true);
      }
    }
    commit_copies();
  }

  TileWeights<P> weights_;
};

#endif

}  // namespace tensorweld
