// Attention on the tensor cores. A warpgroup takes 64 queries of one head through the keys, a tile at a time, with a
// running softmax. The scores' fragments are those of a left operand, so the probabilities never leave the registers.
//
// P gives:
//   Element, kKeySize, kValueSize, kHeadsPerKey, kScale, kCausal, heads(), queries(), keys()
//   kQueryGroups, kKeys, kStages; kCluster or kKeyGroups, which is 2 where two blocks or warpgroups share out the keys
//   parts(), blocks() and runs_backward(); a block takes several parts if kIsPersistent, which keeps its copies ahead
//   if kIsPadded, extents() as live_rows.cuh leaves them, and if kSkipsQueries, only live queries are needed
//   kGroupRegisters, if not 0, which the warpgroups get from one more, whose first warp feeds them with kFeedRegisters
//   on Hopper query_map(), key_map() and value_map(), for the last panel or the others
//   elsewhere query(), key() and value(), which give the address of a line
//   output(batch, head, query), the address of a line of Element or Float8, and output_factor()
//   kMask, with what attention_mask.cuh says of it; if kHasSpans, mask_span(batch, head, query) for each 64 queries
#pragma once

#include "backend/cuda/kernels/attention_feed.cuh"
#include "backend/cuda/kernels/attention_mask.cuh"
#include "backend/cuda/kernels/inbox.cuh"

namespace tensorweld {

template <class P>
class Attention {
 public:
  using Index = typename P::Index;
  using T = typename P::Element;

  explicit TW_INLINE Attention(const P& p) : p_(p) {}

  TW_INLINE void run() {
    const Feed feed(p_, part_);
    constexpr bool kPartsAreEarly = !P::kIsPadded && !P::kHasSpans;
    if (kPartsAreEarly) part_ = located(block_x() / P::kCluster);
    feed.set_up();
    inbox_.expect(kSlots * Feed::kThreads);
    sync_block();
    inbox_.open();
    follow_previous_kernel(p_);
    if constexpr (!kPartsAreEarly) {
      part_ = first_needed(block_x() / P::kCluster);
      if (P::kSkipsQueries && !exists(part_)) return;
    }
#if TW_CAPABILITY == 90
    if (warp_ >= Feed::kThreads / kWarp) {
      if constexpr (P::kGroupRegisters > 0) release_registers<P::kFeedRegisters>();
      if (warp_ == Feed::kThreads / kWarp) run_feed(feed);
      return;
    }
    if constexpr (P::kGroupRegisters > 0) claim_registers<P::kGroupRegisters>();
#endif
    if (part_.tiles > 0) fetch_mask(part_, 0);
    for (bool more = true; more; more = move_on()) attend(feed);
  }

 private:
  using Feed = AttentionFeed<P>;
  using Part = AttentionPart<Index>;
  using Queries = typename Feed::Queries;
  using Keys = typename Feed::Keys;
  using Values = typename Feed::Values;
  static constexpr int kOwnKeys = P::kKeys / P::kKeyGroups;
  static constexpr int kKeySteps = divide_up(P::kKeySize, 16);
  static constexpr int kScores = kOwnKeys / 2;
  static constexpr int kColumns = 16 * divide_up(P::kValueSize, 16);
  static constexpr int kSlots = kColumns / 16 + 1;
  // An added mask can be as low as floats go, so then scores are scaled at once and meet log2(e) only as differences.
  static constexpr float kExponentScale = P::kMaskIsAdded ? kLog2E : P::kScale * kLog2E;
  /// A row's peak stays until a score is this far above it, so that few tiles rescale. Weights then reach 2^8.
  static constexpr float kHeadroom = 8 / kExponentScale;

  TW_INLINE int row_warp() const { return warp_ % (4 * P::kQueryGroups); }
  TW_INLINE int key_group() const { return P::kKeyGroups == 1 ? 0 : warp_ / (4 * P::kQueryGroups); }
  TW_INLINE int first_line() const { return key_group() * kOwnKeys; }
  TW_INLINE int row(int half) const { return 16 * row_warp() + 8 * half + quad_index(); }
  TW_INLINE Index query(int half) const { return part_.first_query + row(half); }

  TW_INLINE Part located(uint32_t number) const {
    Part part{.number = number};
    if (p_.runs_backward()) number = p_.parts() - 1 - number;
    const uint32_t query_tiles = divide_up<Index>(p_.queries(), Feed::kQueries);
    const uint32_t heads = p_.heads();
    // Where queries are skipped, each block should meet early and late ones alike.
    const uint32_t all_heads = P::kSkipsQueries ? p_.parts() / query_tiles : 1;
    const uint32_t head = P::kSkipsQueries ? number % all_heads : number / query_tiles;
    // Under a causal mask the last queries have the most work, so they start first.
    part.first_query = static_cast<Index>(query_tiles - 1 - number / all_heads % query_tiles) * Feed::kQueries;
    part.head = head % heads;
    part.batch = head / heads;
    Index keys = P::kCausal ? least(p_.keys(), part.first_query + Feed::kQueries) : p_.keys();
    if constexpr (P::kIsPadded) {
      part.extent = p_.extents()[part.batch];
      keys = least<Index>(keys, part.extent);
    }
    int skipped = 0;
    if constexpr (P::kHasSpans) {
      Index begin = keys;
      Index end = 1;
      TW_EACH(group, P::kQueryGroups) {
        const Index query = least<Index>(part.first_query + 64 * group, p_.queries() - 1);
        const Vec<int, 2> span = read<2>(p_.mask_span(part.batch, part.head, query));
        begin = least<Index>(begin, span[0]);
        end = greatest<Index>(end, span[1]);
      }
      keys = least(keys, end);
      // A part keeps one tile even if it sees nothing.
      skipped = static_cast<int>(least(begin, keys - 1) / P::kKeys);
    }
    const int tiles = static_cast<int>(divide_up<Index>(keys, P::kKeys)) - skipped;
    const int share = divide_up(tiles, P::kCluster);
    part.first_key = static_cast<Index>(skipped + rank_ * share) * P::kKeys;
    part.tiles = least(share, tiles - rank_ * share);
    return part;
  }

  TW_INLINE bool exists(const Part& part) const { return part.number < static_cast<uint32_t>(p_.parts()); }
  /// Of the block's parts from `number` on.
  TW_INLINE Part first_needed(uint32_t number) const {
    for (; number < static_cast<uint32_t>(p_.parts()); number += p_.blocks()) {
      const Part part = located(number);
      if (!P::kSkipsQueries || part.first_query < part.extent) return part;
    }
    return {.number = number};
  }
  TW_INLINE Part next_part() const { return first_needed(P::kIsPersistent ? part_.number + p_.blocks() : p_.parts()); }

  TW_INLINE bool move_on() {
    Part next = next_part();
    if (!exists(next)) return false;
    next.parts_before = part_.parts_before + 1;
    next.tiles_before = part_.tiles_before + part_.tiles;
    part_ = next;
    return true;
  }

  TW_INLINE void run_feed(const Feed& feed) {
    for (bool more = true; more; more = move_on()) feed.run();
    inbox_.wait_until_all_are_open();
    if (P::kKeyGroups > 1) inbox_.collect(false);
  }

  TW_INLINE void attend(const Feed& feed) {
    TW_EACH(half, 2) peaks_[half] = -kInfinity, totals_[half] = 0;
    TW_EACH(i, kColumns / 2) mixed_[i] = 0;
    feed.acquire_queries();
    for (int i = 0; i < part_.tiles; ++i) {
      const uint32_t tile = part_.tiles_before + i;
      float scores[kScores];
      feed.acquire_keys(tile);
      score(scores, tile);
      hide(scores, part_.first_key + i * P::kKeys + first_line());
      fetch_next_mask(i);
      raise_peaks(scores);
      mix(scores, feed, tile);
      feed.release(tile);
    }
    feed.release_queries();
    finish();
  }

  TW_INLINE void fetch_mask(const Part& part, int i) {
    mask_.fetch(p_, part.batch, part.head, part.first_query + row(0), part.first_key + i * P::kKeys + first_line());
  }
  /// The mask is always fetched one tile ahead, which may be the next part's first.
  TW_INLINE void fetch_next_mask(int i) {
    const bool is_last = i + 1 == part_.tiles;
    if (P::kMask == MaskKind::None || (is_last && !P::kIsPersistent)) return;
    const Part owner = P::kIsPersistent && is_last ? next_part() : part_;
    if (!P::kIsPersistent || exists(owner)) fetch_mask(owner, is_last ? 0 : i + 1);
  }

  // The queries stay in shared memory. ptxas 13.0 can overwrite registers that a wgmma reads on every turn of a loop.
  TW_INLINE void score(float (&scores)[kScores], uint32_t tile) const {
    const uint32_t queries = matrix_address(shared_memory()) + Feed::queries(part_.parts_before);
    const uint32_t keys = matrix_address(shared_memory()) + Feed::keys(tile);
    constexpr int kWideSteps = 4 * Keys::kWidePanels;
    begin_products();
    TW_EACH(step, kWideSteps)
    score_step<typename Queries::Wide, typename Keys::Wide>(scores, queries, keys, step, step > 0);
    TW_EACH(step, kKeySteps - kWideSteps) {
      score_step<typename Queries::Last, typename Keys::Last>(scores, queries + Queries::kLastOffset,
                                                              keys + Keys::kLastOffset, step, kWideSteps + step > 0);
    }
    commit_products();
    wait_for_products<0>();
    pin_all(scores);
  }

  template <class Left, class Right>
  TW_INLINE void score_step(float (&scores)[kScores], uint32_t queries, uint32_t keys, int step, bool add) const {
    keys += first_line() * Right::kLineBytes;
#if TW_CAPABILITY == 90
    multiply_shared<T, kOwnKeys, Left, Right>(scores, queries + row_warp() / 4 * 64 * Left::kLineBytes, keys, 2 * step,
                                              add);
#else
    uint32_t fragments[4];
    load_matrices<false>(fragments,
                         queries + Left::offset(16 * row_warp() + lane_index() % 16, 2 * step + lane_index() / 16));
    multiply<T, kOwnKeys, Right>(scores, fragments, keys, 0, 2 * step, add);
#endif
  }

  TW_INLINE void hide(float (&scores)[kScores], Index first_key) {
    mask_.apply(p_, scores);
    const bool overhangs = p_.keys() % P::kKeys != 0 && first_key + kOwnKeys > p_.keys();
    if (!overhangs && !(P::kCausal && first_key + kOwnKeys > part_.first_query + 16 * row_warp())) return;
    TW_EACH(i, kScores) {
      const Index end = P::kCausal ? least(p_.keys(), query(half_of(i)) + 1) : p_.keys();
      if (column_of(i) >= end - first_key) scores[i] = -kInfinity;
    }
  }

  /// Rows that have seen no key count from 0, which avoids the difference of infinities.
  static TW_INLINE float origin(float peak) { return peak == -kInfinity ? 0 : peak; }
  static TW_INLINE float weight(float score, float origin) {
    return exp2_fast(P::kMaskIsAdded ? (score - origin) * kExponentScale
                                     : score * kExponentScale - origin * kExponentScale);
  }

  TW_INLINE void raise_peaks(const float (&scores)[kScores]) {
    float highest[4] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity};
    TW_EACH(i, kScores) highest[i % 4] = math::maximum(highest[i % 4], scores[i]);
    TW_EACH(half, 2) highest[half] = math::maximum(highest[2 * half], highest[2 * half + 1]);
    const auto outgrows = [&](int half) { return highest[half] - peaks_[half] > kHeadroom; };
    if (!any_in_warp(outgrows(0) || outgrows(1))) return;
    float decay[2];
    TW_EACH(half, 2) {
      highest[half] = across_lanes<Max, 4>(highest[half]);
      decay[half] = outgrows(half) ? exp2_fast((peaks_[half] - highest[half]) * kExponentScale) : 1;
      peaks_[half] = outgrows(half) ? highest[half] : peaks_[half];
      totals_[half] *= decay[half];
    }
    TW_EACH(i, kColumns / 2) mixed_[i] *= decay[half_of(i)];
  }

  TW_INLINE void mix(const float (&scores)[kScores], const Feed& feed, uint32_t tile) {
    uint32_t probabilities[kScores / 2];
    TW_EACH(i, kScores / 2) {
      const float even = weight(scores[2 * i], origin(peaks_[i % 2]));
      const float odd = weight(scores[2 * i + 1], origin(peaks_[i % 2]));
      totals_[i % 2] += even + odd;
      probabilities[i] = pack_pair<T>(even, odd);
    }

    feed.acquire_values(tile);
    pin_all(probabilities);
    pin_all(mixed_);
    begin_products();
    using Last = typename Values::Last;
    constexpr int kWidePanels = Values::kWidePanels;
    const uint32_t values = matrix_address(shared_memory()) + Feed::values(tile);
    const uint32_t wide = values + first_line() * 128;
    const uint32_t last = values + Values::kLastOffset + first_line() * Last::kLineBytes;
    TW_EACH(step, kOwnKeys / 16) {
      const uint32_t* a = probabilities + 4 * step;
      TW_EACH(panel, kWidePanels)
      multiply<T, 64, typename Values::Wide, true>(mixed_ + 32 * panel, a, wide, 16 * step, 8 * panel, true);
      multiply<T, kColumns - 64 * kWidePanels, Last, true>(mixed_ + 32 * kWidePanels, a, last, 16 * step, 0, true);
    }
    commit_products();
    wait_for_products<0>();
    pin_all(mixed_);
  }

  /// The lane's `i`th value of a row.
  TW_INLINE float mixed(int half, int i) const {
    return half == 0 ? mixed_[i / 2 * 4 + i % 2] : mixed_[i / 2 * 4 + 2 + i % 2];
  }

  TW_INLINE void finish() {
    TW_EACH(half, 2) totals_[half] = across_lanes<Sum, 4>(totals_[half]);
    if constexpr (P::kCluster * P::kKeyGroups == 1) {
      TW_EACH(half, 2) store(half, totals_[half], [&](int i) { return mixed(half, i); });
    } else {
      // Each of the two that shared out the keys finishes one half of the rows.
      static_assert(P::kCluster * P::kKeyGroups == 2);
      const int own = rank_ + key_group();
      const int other = 1 - own;
      const int block = P::kCluster == 2 ? other : 0;
      const int partner = (thread_index() + Feed::kThreads / P::kKeyGroups) % Feed::kThreads;
      const auto pick = [](const float(&pair)[2], int half) { return half == 0 ? pair[0] : pair[1]; };
      inbox_.wait_until_all_are_open();
      inbox_.post(block, partner, {pick(peaks_, other), pick(totals_, other), 0, 0});
      TW_EACH(four, kSlots - 1) {
        Vec<float, 4> values;
        TW_EACH(i, 4) values.set(i, mixed(other, 4 * four + i));
        inbox_.post(block, (four + 1) * Feed::kThreads + partner, values);
      }
      inbox_.collect(true);
      Vec<float, 4> theirs[kSlots];
      TW_EACH(slot, kSlots) theirs[slot] = inbox_.take(slot * Feed::kThreads + thread_index());
      const float common = origin(math::maximum(pick(peaks_, own), theirs[0][0]));
      const float own_share = exp2_fast((pick(peaks_, own) - common) * kExponentScale);
      const float their_share = exp2_fast((theirs[0][0] - common) * kExponentScale);
      store(own, pick(totals_, own) * own_share + theirs[0][1] * their_share,
            [&](int i) { return mixed(own, i) * own_share + theirs[i / 4 + 1][i % 4] * their_share; });
    }
  }

  template <class ValueOf>
  TW_INLINE void store(int half, float total, const ValueOf& value_of) const {
    const float scale = total == 0 ? 0 : reciprocal_fast(total) * output_factor_;
    const bool is_odd = lane_in_quad() % 2 == 1;
    auto* line = p_.output(part_.batch, part_.head, least(query(half), p_.queries() - 1));
    const auto packed = [&](int i) -> uint32_t {
      const float even = value_of(i) * scale;
      const float odd = value_of(i + 1) * scale;
      return sizeof(*line) == 1 ? round_to_float8_pair(even, odd) : pack_pair<T>(even, odd);
    };
    // Neighbouring lanes trade a pair of each 16 columns, so that a quad writes whole sectors.
    const auto traded = [&](int i) -> Vec<uint32_t, 2> {
      const uint32_t low = packed(4 * i);
      const uint32_t high = packed(4 * i + 2);
      const uint32_t theirs = shuffle_xor(is_odd ? low : high, 1);
      return {is_odd ? theirs : low, is_odd ? high : theirs};
    };
    const auto is_inside = [&](int column) { return query(half) < p_.queries() && column < P::kValueSize; };
    if constexpr (sizeof(*line) == 1) {
      // Bytes need a second trade, of four columns in each 32.
      const bool is_upper = lane_in_quad() >= 2;
      const auto four = [&](int i) {
        const Vec<uint32_t, 2> pairs = traded(i);
        return pairs[0] | pairs[1] << 16;
      };
      TW_EACH(i, divide_up(kColumns, 32)) {
        const uint32_t low = four(2 * i);
        const uint32_t high = 32 * i + 16 < kColumns ? four(2 * i + 1) : 0;
        const uint32_t theirs = shuffle_xor(is_upper ? low : high, 2);
        const int column = 32 * i + 8 * lane_in_quad();
        if (is_inside(column))
          write(reinterpret_cast<uint32_t*>(line + column),
                Vec<uint32_t, 2>{is_upper ? theirs : low, is_upper ? high : theirs});
      }
    } else {
      TW_EACH(i, kColumns / 16) {
        const Vec<uint32_t, 2> pairs = traded(i);
        const int column = 16 * i + (is_odd ? 6 : 0) + 2 * lane_in_quad();
        if (is_inside(column)) write(reinterpret_cast<uint32_t*>(line + column), pairs);
      }
    }
  }

  const P& p_;
  const Inbox<P::kCluster> inbox_{P::kInboxOffset, P::kBarrierOffset};
  const float output_factor_ = p_.output_factor();
  const int warp_ = warp_index();
  const int rank_ = static_cast<int>(static_cast<uint32_t>(block_x()) % P::kCluster);
  Part part_;
  AttentionMask<P, kOwnKeys> mask_;
  float peaks_[2], totals_[2], mixed_[kColumns / 2];
};

}  // namespace tensorweld
