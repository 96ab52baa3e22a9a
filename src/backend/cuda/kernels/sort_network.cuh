// Sorts short lines, and finds the first few of long ones, with a bitonic network in registers.
//
// A team of kLanes threads holds a sorted run of kLanes * kItems entries, and merges further runs into it, dropping the
// worse half each time. kTeams teams share a line, and then merge their runs. If kParts blocks share a line, each
// leaves its run in memory, for another launch that has kReadsRuns. It does nothing unless is_needed().
#pragma once

#include "backend/cuda/kernels/sort_keys.cuh"

namespace tensorweld {

/// One thread's share of a run: kItems entries in a row.
template <class P>
struct Run {
  using Entry = typename P::Entry;
  static constexpr int kItems = P::kItems;
  Entry entries[kItems];

  TW_INLINE void sort() {
    TW_UNROLL
    for (int size = 2; size <= kItems; size *= 2) {
      order_pairs(size - 1);
      merge_within_thread(size / 4);
    }
    _Pragma("unroll 1") for (int lanes = 2; lanes <= P::kLanes; lanes *= 2) {
      meet<true>(lanes - 1, (thread_index() & lanes / 2) == 0);
      merge(lanes / 4);
    }
  }

  TW_INLINE void sort_reversed() {
    TW_EACH(i, kItems) entries[i] = ~entries[i];
    sort();
    TW_EACH(i, kItems) entries[i] = ~entries[i];
  }

  /// Keeps the better half of this run and of one that is sorted the other way round.
  TW_INLINE void absorb(const Run& reversed) {
    TW_EACH(i, kItems) entries[i] = least(entries[i], reversed.entries[i]);
    merge(P::kLanes / 2);
  }
  /// The same with the run of the team `distance` away.
  TW_INLINE void absorb_team(int distance) {
    meet<true>(distance * P::kLanes + P::kLanes - 1, true);
    merge(P::kLanes / 2);
  }

 private:
  TW_INLINE void order_pairs(int mask) {
    TW_EACH(i, kItems) {
      if ((i ^ mask) < i) continue;
      const Entry low = entries[i];
      const Entry high = entries[i ^ mask];
      const bool in_order = low < high;
      entries[i] = in_order ? low : high;
      entries[i ^ mask] = in_order ? high : low;
    }
  }

  TW_INLINE void merge_within_thread(int widest) {
    TW_UNROLL
    for (int mask = kItems / 2; mask > 0; mask /= 2) {
      if (mask <= widest) order_pairs(mask);
    }
  }

  /// Sorts sequences that rise and then fall, and that span `2 * widest` lanes.
  TW_INLINE void merge(int widest) {
    _Pragma("unroll 1") for (int mask = widest; mask > 0; mask /= 2) meet<false>(mask, (thread_index() & mask) == 0);
    merge_within_thread(kItems / 2);
  }

  /// Compares each entry with one of the thread `mask` away, whose entries are taken backwards if `kMirrored`.
  template <bool kMirrored>
  TW_INLINE void meet(int mask, bool keeps_lower) {
    Entry others[kItems];
    if (P::kLanes * P::kTeams <= kWarp || mask < kWarp) {
      TW_EACH(i, kItems) others[i] = entries[kMirrored ? kItems - 1 - i : i].from_lane(mask);
    } else {
      auto* shared = reinterpret_cast<Entry*>(shared_memory());
      TW_EACH(i, kItems) shared[i * P::kThreads + thread_index()] = entries[kMirrored ? kItems - 1 - i : i];
      sync_block();
      TW_EACH(i, kItems) others[i] = shared[i * P::kThreads + (thread_index() ^ mask)];
      sync_block();
    }
    TW_EACH(i, kItems) entries[i] = (others[i] < entries[i]) == keeps_lower ? others[i] : entries[i];
  }
};

template <class P>
class NetworkSorter {
 public:
  using Index = typename P::Index;
  using Entry = typename P::Entry;

  TW_INLINE explicit NetworkSorter(const P& p)
      : p_(p),
        first_row_(Index{block_x()} / P::kParts * (P::kThreads / kPerLine)),
        row_(least<Index>(first_row_ + thread_index() / kPerLine, p.rows() - 1)),
        part_(block_x() % P::kParts) {}

  TW_INLINE void run() const {
    follow_previous_kernel(p_);
    if (!p_.is_needed()) return;
    Run<P> best;
    TW_EACH(i, P::kItems) best.entries[i] = ~Entry{};
    const Index turns =
        divide_up<Index>(P::kReadsRuns ? P::kReadsRuns * kRun : p_.length(), P::kParts * P::kTeams * kRun);
    if constexpr (P::kIsOneRun) {
      best = read(0);
      best.sort();
    } else if constexpr (P::kFilters) {
      absorb_filtered(best, turns);
    } else {
      _Pragma("unroll 1") for (Index turn = 0; turn < turns; ++turn)
          best.absorb(read_reversed(turn * P::kParts + part_));
    }
    _Pragma("unroll 1") for (int distance = 1; distance < P::kTeams; distance *= 2) best.absorb_team(distance);
    if constexpr (P::kParts == 1) {
      write_positions(best);
    } else if (thread_index() < P::kLanes) {
      Entry* run = reinterpret_cast<Entry*>(p_.runs_out()) + (row_ * P::kParts + part_) * kRun;
      TW_EACH(i, P::kItems) run[thread_index() * P::kItems + i] = best.entries[i];
    }
  }

 private:
  static constexpr int kRun = P::kLanes * P::kItems;
  static constexpr int kPerLine = P::kLanes * P::kTeams;

  /// It does not matter which entries a thread gets, so neighbours read neighbours.
  TW_INLINE Run<P> read(Index piece) const {
    const Index first = piece * (P::kTeams * kRun) + thread_index() % kPerLine;
    Run<P> run;
    read_keys<P::kItems>(p_, row_, first, kPerLine, [&](int i, auto key) {
      const Index position = first + i * kPerLine;
      run.entries[i] = position < p_.length() ? Entry::of(key, static_cast<uint32_t>(position)) : ~Entry{};
    });
    return run;
  }

  TW_INLINE Run<P> read_reversed(Index piece) const {
    Run<P> run;
    if constexpr (P::kReadsRuns > 0) {
      const Index index = piece * P::kTeams + thread_index() % kPerLine / P::kLanes;
      const Entry* last = reinterpret_cast<const Entry*>(p_.runs_in()) + (row_ * P::kReadsRuns + index + 1) * kRun - 1;
      TW_EACH(i, P::kItems) {
        run.entries[i] = index < P::kReadsRuns ? *(last - thread_index() % P::kLanes * P::kItems - i) : ~Entry{};
      }
    } else {
      run = read(piece);
      run.sort_reversed();
    }
    return run;
  }

  /// Further along a line, few entries beat the worst that is kept. Each thread queues those in its own column of
  /// shared memory, and they are sorted only once a queue would overflow.
  TW_INLINE void absorb_filtered(Run<P>& best, Index turns) const {
    Entry* queue = reinterpret_cast<Entry*>(shared_memory()) + thread_index();
    Entry worst = ~Entry{};
    int queued = 0;
    _Pragma("unroll 1") for (Index turn = 0;;) {
      if (turn < turns) {
        const Run<P> next = read(turn * P::kParts + part_);
        int wanted = queued;
        TW_EACH(i, P::kItems) wanted += next.entries[i] < worst ? 1 : 0;
        if (!any_nearby(wanted > P::kItems)) {
          TW_EACH(i, P::kItems) {
            if (next.entries[i] < worst) queue[queued++ * P::kThreads] = next.entries[i];
          }
          ++turn;
          continue;
        }
      }
      Run<P> waiting;
      TW_EACH(i, P::kItems) waiting.entries[i] = i < queued ? queue[i * P::kThreads] : ~Entry{};
      waiting.sort_reversed();
      best.absorb(waiting);
      if (turn >= turns) break;
      queued = 0;
      worst = last_of_team(best.entries[P::kItems - 1]);
    }
    sync_block();
  }

  /// After the queues: an entry for each warp.
  static TW_INLINE Entry* notes() { return reinterpret_cast<Entry*>(shared_memory()) + P::kThreads * P::kItems; }

  /// Among the threads that must sort at the same time: a warp, or the block if a team is larger.
  static TW_INLINE bool any_nearby(bool condition) {
    const bool in_warp = any_in_warp(condition);
    if (P::kLanes <= kWarp) return in_warp;
    auto* votes = reinterpret_cast<int*>(notes());
    if (lane_index() == 0) votes[thread_index() / kWarp] = in_warp;
    sync_block();
    const bool in_block = any_in_warp(votes[lane_index() % (P::kThreads / kWarp)] != 0);
    sync_block();
    return in_block;
  }

  static TW_INLINE Entry last_of_team(Entry own) {
    const int to_last = ~thread_index() & (P::kLanes - 1);
    if (P::kLanes <= kWarp) return own.from_lane(to_last);
    if (to_last == 0) notes()[thread_index() / P::kLanes] = own;
    sync_block();
    const Entry last = notes()[thread_index() / P::kLanes];
    sync_block();
    return last;
  }

  /// By way of shared memory, so that neighbours write neighbours.
  TW_INLINE void write_positions(const Run<P>& best) const {
    auto* shared = reinterpret_cast<uint32_t*>(shared_memory());
    const auto padded = [](int place) { return place + place / kWarp; };
    if (thread_index() % kPerLine < P::kLanes) {
      const int first = thread_index() / kPerLine * kRun + thread_index() % kPerLine * P::kItems;
      TW_EACH(i, P::kItems) shared[padded(first + i)] = best.entries[i].position();
    }
    sync_block();
    _Pragma("unroll 4") for (int place = thread_index(); place < P::kThreads / kPerLine * kRun; place += P::kThreads) {
      const Index row = first_row_ + place / kRun;
      if (row < p_.rows() && place % kRun < p_.count()) {
        p_.output()[offset_in_lines<Index>(row, place % kRun, p_.count(), p_.stride())] = shared[padded(place)];
      }
    }
  }

  const P& p_;
  Index first_row_, row_;
  int part_;
};

}  // namespace tensorweld
