// Reductions over any axes, several in a row where each needs the one before, as softmax's do.
//
// The kept axes give `positions()`, and the reduced ones `extent()`. Vectors of kWidth run along whichever holds the
// last axis, and so do neighbouring threads. A block takes kPositions positions with kLanes threads for each.
// Accessors take (position, step), both counted in vectors.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

template <class P>
class Reducer {
 public:
  using Index = typename P::Index;
  static constexpr int kKeptWidth = P::kReducesLastAxis ? 1 : P::kWidth;

  TW_INLINE Reducer(const P& p, Index block)
      : p_(p),
        lane_(P::kReducesLastAxis ? thread_index() % P::kLanes : thread_index() / P::kPositions),
        place_(P::kReducesLastAxis ? thread_index() / P::kLanes : thread_index() % P::kPositions),
        inside_(block * P::kPositions + place_ < p.positions()),
        position_(least(block * P::kPositions + place_, p.positions() - 1)) {}

  /// Where a thread can hold all its steps, one accessor on (position, lane) does everything, and calls `combine`.
  template <class Accessor>
  TW_INLINE void run_held() const {
    Accessor accessor;
    accessor.prepare(p_, position_, lane_);
    follow_previous_kernel(p_);
    accessor.fetch(p_);
    accessor.finish(p_, inside_, *this);
  }

  /// Gives every thread of a position the total of their vectors.
  template <class Combine, class T>
  TW_INLINE Vec<T, kKeptWidth> combine(const Vec<T, P::kWidth>& own) const {
    Vec<T, kKeptWidth> result;
    TW_EACH(i, kKeptWidth) {
      T total = own[i];
      if (P::kReducesLastAxis) TW_EACH(j, P::kWidth - 1) total = Combine{}(total, own[j + 1]);
      result.set(i, across_lanes<Combine, kLanesInWarp, kStride>(total));
    }
    return kWarps > 1 ? across_warps<Combine>(result) : result;
  }

  // Otherwise each reduction, and then the result, reads its operands anew. Follow the kernel before first.

  template <class Accessor, class Combine, class T>
  TW_INLINE Vec<T, kKeptWidth> reduce(T identity) const {
    T totals[P::kWidth];
    TW_EACH(i, P::kWidth) totals[i] = identity;
    for_each_step<Accessor>([&](Accessor& accessor) {
      const auto values = accessor.finish(p_, inside_);
      TW_EACH(i, P::kWidth) totals[i] = Combine{}(totals[i], values[i]);
    });
    Vec<T, P::kWidth> own;
    TW_EACH(i, P::kWidth) own.set(i, totals[i]);
    return combine<Combine>(own);
  }

  /// Writes a result that has the reduced axes.
  template <class Accessor>
  TW_INLINE void write_all() const {
    for_each_step<Accessor>([&](Accessor& accessor) { accessor.finish(p_, inside_); });
  }
  /// Writes one that has not.
  template <class Accessor>
  TW_INLINE void write_kept() const {
    if (lane_ != 0) return;
    Accessor accessor;
    accessor.prepare(p_, position_, 0);
    accessor.fetch(p_);
    accessor.finish(p_, inside_);
  }

 private:
  static constexpr int kStride = P::kReducesLastAxis ? 1 : P::kPositions;
  static constexpr int kLanesInWarp = least(P::kLanes, greatest(kWarp / kStride, 1));
  static constexpr int kWarps = P::kLanes / kLanesInWarp;

  /// A batch of steps is fetched before any is used, which keeps several loads in flight.
  template <class Accessor, class Use>
  TW_INLINE void for_each_step(const Use& use) const {
    for (Index first = lane_; first < p_.extent(); first += P::kBatch * P::kLanes) {
      Accessor accessors[P::kBatch];
      TW_EACH(i, P::kBatch) {
        accessors[i].prepare(p_, position_, least<Index>(first + i * P::kLanes, p_.extent() - 1));
        accessors[i].fetch(p_);
      }
      TW_EACH(i, P::kBatch) if (first + i * P::kLanes < p_.extent()) use(accessors[i]);
    }
  }

  template <class Combine, class T>
  TW_INLINE Vec<T, kKeptWidth> across_warps(const Vec<T, kKeptWidth>& own) const {
    auto* parts = reinterpret_cast<Vec<T, kKeptWidth>*>(shared_memory()) + place_;
    if (lane_ % kLanesInWarp == 0) parts[lane_ / kLanesInWarp * P::kPositions] = own;
    sync_block();
    Vec<T, kKeptWidth> result = parts[0];
    TW_EACH(warp, kWarps - 1) {
      const Vec<T, kKeptWidth> part = parts[(warp + 1) * P::kPositions];
      TW_EACH(i, kKeptWidth) result.set(i, Combine{}(result[i], part[i]));
    }
    if (P::kReductions > 1) sync_block();
    return result;
  }

  const P& p_;
  int lane_, place_;
  bool inside_;
  Index position_;
};

}  // namespace tensorweld
