// Finds the first `count()` entries of long lines without sorting the rest. A histogram of the keys' leading bits shows
// the bin in which the last of them lies. All entries up to that bin are listed, and each is ranked among the listed.
// Masks leave many of the very last key. Those are never listed, and fill any remaining places in their own order.
//
// A block takes kTurns turns of kItems elements a thread, in vectors of kWidth. P also gives Entry, kCapacity, list(),
// and tallies(), which start as zeros. Where a line has more candidates than kCapacity, the first tally becomes 1 and
// nothing is ranked.
#pragma once

#include "backend/cuda/kernels/sort_keys.cuh"

namespace tensorweld {

template <class P>
class Shortlist {
 public:
  using Index = typename P::Index;
  using Entry = typename P::Entry;

  explicit TW_INLINE Shortlist(const P& p) : p_(p) { follow_previous_kernel(p); }

  TW_INLINE void tally() const {
    TW_EACH(i, kOwnBins) shared()[i * P::kThreads + thread_index()] = 0;
    sync_block();
    for_each_candidate([&](int bin, Entry /*entry*/) { increase(shared() + bin, 1); });
    sync_block();
    TW_EACH(i, kOwnBins) {
      const int bin = i * P::kThreads + thread_index();
      if (shared()[bin] > 0) increase(bins(block_x() / tiles()) + bin, shared()[bin]);
    }
  }

  TW_INLINE void list() const {
    const Index row = block_x() / tiles();
    const auto own = read<kOwnBins>(bins(row) + thread_index() * kOwnBins);
    uint32_t total = 0;
    TW_EACH(i, kOwnBins) total += own[i];
    const Prefix<uint32_t> lanes = scan_lanes<Sum, kWarp>(total, 0U);
    const Prefix<uint32_t> warps = scan_warps<Sum, kWarps>(lanes.total, 0U, shared());
    if (warps.total == 0) return;
    const uint32_t count = least(static_cast<uint32_t>(p_.count()), warps.total);
    uint32_t before = warps.before + lanes.before;
    TW_EACH(i, kOwnBins) {
      if (before < count && before + own[i] >= count)
        shared()[0] = thread_index() * kOwnBins + i, shared()[1] = before + own[i];
      before += own[i];
    }
    sync_block();
    if (shared()[1] > P::kCapacity) {
      if (thread_index() == 0) *p_.tallies() = 1;
      return;
    }
    const auto last_bin = static_cast<int>(shared()[0]);
    for_each_candidate([&](int bin, Entry entry) {
      if (bin <= last_bin) entries(row)[increase(listed(row), 1)] = entry;
    });
  }

  TW_INLINE void rank() const {
    const Index row = block_x() % p_.rows();
    const int piece = block_x() / p_.rows();
    const auto length = static_cast<int>(*listed(row));
    if (*p_.tallies() != 0) return;
    if (piece * P::kRanked < length) rank_listed(row, piece * P::kRanked, length);
    if (length < p_.count() && piece * P::kThreads < p_.count())
      rank_unlisted(row, piece * P::kThreads + thread_index(), length);
  }

 private:
  static constexpr int kWarps = P::kThreads / kWarp;
  static constexpr int kOwnBins = (1 << P::kBinBits) / P::kThreads;
  static constexpr int kTurn = P::kItems * P::kThreads;

  static TW_INLINE uint32_t* shared() { return reinterpret_cast<uint32_t*>(shared_memory()); }
  TW_INLINE Index tiles() const { return divide_up<Index>(p_.length(), P::kTurns * kTurn); }
  TW_INLINE uint32_t* bins(Index row) const { return p_.tallies() + 4 + row * ((1 << P::kBinBits) + 4); }
  TW_INLINE uint32_t* listed(Index row) const { return bins(row) + (1 << P::kBinBits); }
  TW_INLINE Entry* entries(Index row) const { return reinterpret_cast<Entry*>(p_.list()) + row * P::kCapacity; }

  /// The block takes kRanked entries. The order of the list does not matter, since no two are equal.
  TW_INLINE void rank_listed(Index row, int first, int length) const {
    Entry own[P::kRanked];
    uint32_t ranks[P::kRanked] = {};
    TW_EACH(i, P::kRanked) own[i] = entries(row)[least(first + i, length - 1)];
    _Pragma("unroll 4") for (int place = thread_index(); place < length; place += P::kThreads) {
      const Entry other = entries(row)[place];
      TW_EACH(i, P::kRanked) ranks[i] += other < own[i] ? 1 : 0;
    }
    TW_EACH(i, P::kRanked) {
      ranks[i] = across_lanes<Sum, kWarp>(ranks[i]);
      if (lane_index() == 0) shared()[thread_index() / kWarp * P::kRanked + i] = ranks[i];
    }
    sync_block();
    if (thread_index() >= least(P::kRanked, length - first)) return;
    Index place = 0;
    TW_EACH(warp, kWarps) place += shared()[warp * P::kRanked + thread_index()];
    put(row, place, entries(row)[first + thread_index()].position());
  }

  /// Each listed entry that lies after a position of the last key goes before it.
  TW_INLINE void rank_unlisted(Index row, uint32_t position, int length) const {
    Index place = position;
    bool is_listed = false;
    _Pragma("unroll 8") for (int i = 0; i < length; ++i) {
      const uint32_t other = entries(row)[i].position();
      place += other > position ? 1 : 0;
      is_listed |= other == position;
    }
    if (!is_listed) put(row, place, position);
  }

  TW_INLINE void put(Index row, Index place, uint32_t position) const {
    if (place < p_.count()) p_.output()[offset_in_lines<Index>(row, place, p_.count(), p_.stride())] = position;
  }

  /// Calls `use(bin, entry)` for the block's tile.
  template <class Use>
  TW_INLINE void for_each_candidate(const Use& use) const {
    constexpr int kVectors = P::kItems / P::kWidth;
    const Index start = block_x() % tiles() * (P::kTurns * kTurn);
    _Pragma("unroll 1") for (int turn = 0; turn < P::kTurns && start + turn * kTurn < p_.length(); ++turn) {
      const auto first = [&](int i) -> Index {
        return start + turn * kTurn + (i * P::kThreads + thread_index()) * P::kWidth;
      };
      typename P::Input inputs[kVectors];
      TW_EACH(i, kVectors) {
        inputs[i].prepare(p_, block_x() / tiles(), least<Index>(first(i), p_.length() - P::kWidth));
        inputs[i].fetch(p_);
      }
      TW_EACH(i, kVectors) {
        const auto values = inputs[i].finish(p_);
        TW_EACH(j, P::kWidth) {
          const auto key = sort_key<P::kDescending>(values[j]);
          if (first(i) >= p_.length() || key == last_key<P::kDescending, decltype(values[j])>()) continue;
          use(static_cast<int>(key >> greatest<int>(8 * sizeof(key) - P::kBinBits, 0)),
              Entry::of(key, static_cast<uint32_t>(first(i) + j)));
        }
      }
    }
  }

  const P& p_;
};

}  // namespace tensorweld
