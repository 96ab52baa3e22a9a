// Brings attention's queries, and then its keys and values tile by tile, into shared memory, all swizzled.
// attention.cuh describes the problem P.
#pragma once

#include "backend/cuda/kernels/tensor_core.cuh"

namespace tensorweld {

/// The part of the problem that a block takes.
template <class Index>
struct AttentionPart {
  Index batch, head, first_query, first_key;
  int tiles;
  /// If kIsPadded, the rows of the sequence that are live.
  int extent;
  uint32_t number;
  /// The parts and the tiles that the block took before.
  uint32_t parts_before, tiles_before;
};

/// `kLines` lines of `kSize` values, in panels of 64. The last panel is only as wide as it must be, since the copy
/// engine takes longer to fill in zeros than to copy.
template <int kSize, int kLines>
struct HeadTile {
  static constexpr int kWidePanels = (kSize - 1) / 64;
  static constexpr int kLastValues = kSize - 64 * kWidePanels;
  using Wide = Swizzled<kLines>;
  using Last = Swizzled<kLines, (kLastValues > 32 ? 128 : kLastValues > 16 ? 64 : 32)>;
  static constexpr int kLastOffset = kWidePanels * kLines * 128;
  static constexpr int kFilledBytes = kLastOffset + kLines * Last::kLineBytes;
  static constexpr int kBytes = divide_up(kFilledBytes, 1024) * 1024;

  static TW_INLINE int offset(int line, int cell) {
    return cell < 8 * kWidePanels ? Wide::offset(line, cell) : kLastOffset + Last::offset(line, cell - 8 * kWidePanels);
  }
};

template <class P>
struct AttentionLayout {
  static constexpr int kThreads = kWarpgroup * P::kQueryGroups * P::kKeyGroups;
  static constexpr int kQueries = 64 * P::kQueryGroups;
  using Queries = HeadTile<P::kKeySize, kQueries>;
  using Keys = HeadTile<P::kKeySize, P::kKeys>;
  using Values = HeadTile<P::kValueSize, P::kKeys>;

  static constexpr int kQueryStages = P::kIsPersistent ? 2 : 1;

  // Each takes a count of all the block's parts or tiles.
  static TW_INLINE int queries(uint32_t part) { return part % kQueryStages * Queries::kBytes; }
  static TW_INLINE int keys(uint32_t tile) {
    return kQueryStages * Queries::kBytes + tile % P::kStages * (Keys::kBytes + Values::kBytes);
  }
  static TW_INLINE int values(uint32_t tile) { return keys(tile) + Keys::kBytes; }
};

#if TW_CAPABILITY == 90

/// One more warp drives the copy engine.
template <class P>
class AttentionFeed : public AttentionLayout<P> {
  using Layout = AttentionLayout<P>;

 public:
  TW_INLINE AttentionFeed(const P& p, const AttentionPart<typename P::Index>& part) : p_(p), part_(part) {}

  /// The block must synchronise after this.
  TW_INLINE void set_up() const {
    if (thread_index() != Layout::kThreads) return;
    TW_EACH(stage, Layout::kQueryStages) {
      barrier_init(queries_full(stage), 1);
      barrier_init(queries_spent(stage), Layout::kThreads / kWarp);
    }
    TW_EACH(stage, P::kStages) {
      barrier_init(keys_full(stage), 1);
      barrier_init(values_full(stage), 1);
      barrier_init(spent(stage), Layout::kThreads / kWarp);
    }
    publish_barriers();
    TW_EACH(wide, Layout::Keys::kWidePanels > 0 ? 2 : 1) {
      prefetch_map(p_.query_map(wide == 0));
      prefetch_map(p_.key_map(wide == 0));
      prefetch_map(p_.value_map(wide == 0));
    }
  }

  /// The extra warp's work for one part.
  TW_INLINE void run() const {
    if (elect_one_lane()) {
      const uint32_t part = part_.parts_before;
      if (part >= 2) barrier_wait(queries_spent(part), (part / 2 + 1) % 2);
      barrier_expect(queries_full(part), Layout::Queries::kFilledBytes);
      copy<typename Layout::Queries>(Layout::queries(part), 0, p_.query_map(false), p_.query_map(true),
                                     part_.first_query, part_.head, queries_full(part));
      const auto head = part_.head / P::kHeadsPerKey;
      _Pragma("unroll 1") for (int i = 0; i < part_.tiles; ++i) {
        const uint32_t tile = part_.tiles_before + i;
        if (tile >= P::kStages) barrier_wait(spent(tile), parity(tile - P::kStages));
        const auto key = part_.first_key + i * P::kKeys;
        barrier_expect(keys_full(tile), Layout::Keys::kFilledBytes);
        copy<typename Layout::Keys>(Layout::keys(tile), 0, p_.key_map(false), p_.key_map(true), key, head,
                                    keys_full(tile));
        copy_values(tile, key, head);
      }
    }
    sync_warp();
  }

  TW_INLINE void acquire_queries() const { barrier_wait(queries_full(part_.parts_before), part_.parts_before / 2 % 2); }
  TW_INLINE void acquire_keys(uint32_t tile) const { barrier_wait(keys_full(tile), parity(tile)); }
  TW_INLINE void acquire_values(uint32_t tile) const { barrier_wait(values_full(tile), parity(tile)); }
  TW_INLINE void release(uint32_t tile) const {
    if (lane_index() == 0 && (P::kIsPersistent || static_cast<int>(tile) + P::kStages < part_.tiles))
      barrier_arrive(spent(tile));
  }
  TW_INLINE void release_queries() const {
    if (P::kIsPersistent && lane_index() == 0) barrier_arrive(queries_spent(part_.parts_before));
  }

 private:
  /// A box of each panel, from the head's `line` to the tile's line `first`.
  template <class Tile>
  TW_INLINE void copy(int offset, int first, const TensorMap& wide, const TensorMap& last, int line, int head,
                      uint32_t barrier) const {
    TW_EACH(panel, Tile::kWidePanels + 1) {
      copy_box(base_ + offset + Tile::offset(first, 8 * panel), panel < Tile::kWidePanels ? wide : last, 64 * panel,
               line, head, part_.batch, barrier);
    }
  }

  TW_INLINE void copy_values(uint32_t tile, int key, int head) const {
    barrier_expect(values_full(tile), Layout::Values::kFilledBytes);
    TW_EACH(group, P::kIsPadded ? P::kKeys / 16 : 1) {
      // Values past the live rows may be NaN, which a weight of zero would not hide. Past the end, a copy gives zeros.
      const int line =
          !P::kIsPadded || key + 16 * group < part_.extent ? key + 16 * group : static_cast<int>(p_.keys());
      copy<typename Layout::Values>(Layout::values(tile), 16 * group, p_.value_map(false), p_.value_map(true), line,
                                    head, values_full(tile));
    }
  }

  static TW_INLINE int parity(uint32_t tile) { return tile / P::kStages % 2; }
  TW_INLINE uint32_t queries_full(uint32_t part) const { return base_ + P::kBarrierOffset + 8 + part % 2 * 16; }
  TW_INLINE uint32_t queries_spent(uint32_t part) const { return queries_full(part) + 8; }
  TW_INLINE uint32_t keys_full(uint32_t tile) const { return queries_full(0) + 32 + tile % P::kStages * 24; }
  TW_INLINE uint32_t values_full(uint32_t tile) const { return keys_full(tile) + 8; }
  TW_INLINE uint32_t spent(uint32_t tile) const { return keys_full(tile) + 16; }

  const P& p_;
  const AttentionPart<typename P::Index>& part_;
  const uint32_t base_ = shared_address(shared_memory());
};

#else

/// Every thread copies its share, one tile ahead, and the block meets once a tile.
template <class P>
class AttentionFeed : public AttentionLayout<P> {
  using Layout = AttentionLayout<P>;
  using Index = typename P::Index;
  static_assert(P::kStages == 2 && !P::kIsPersistent);

 public:
  TW_INLINE AttentionFeed(const P& p, const AttentionPart<Index>& part) : p_(p), part_(part) {}

  TW_INLINE void set_up() const {}
  TW_INLINE void acquire_queries() const {
    copy<P::kKeySize, Layout::kQueries>(0, part_.first_query, p_.queries(),
                                        [&](Index i) { return p_.query(part_.batch, part_.head, i); });
    copy_tile(0);
    wait_for_copies<0>();
    sync_block();
  }
  TW_INLINE void acquire_keys(int tile) const {
    if (tile > 0) {
      wait_for_copies<0>();
      sync_block();
    }
    copy_tile(tile + 1);
  }
  TW_INLINE void acquire_values(int /*tile*/) const {}
  TW_INLINE void release(int /*tile*/) const {}
  TW_INLINE void release_queries() const {}

 private:
  TW_INLINE void copy_tile(int tile) const {
    if (tile < part_.tiles) {
      const Index first = part_.first_key + tile * P::kKeys;
      const Index head = part_.head / P::kHeadsPerKey;
      copy<P::kKeySize, P::kKeys>(Layout::keys(tile), first, p_.keys(),
                                  [&](Index j) { return p_.key(part_.batch, head, j); });
      copy<P::kValueSize, P::kKeys>(Layout::values(tile), first, p_.keys(),
                                    [&](Index j) { return p_.value(part_.batch, head, j); });
    }
    commit_copies();
  }

  /// Lines past `count`, and cells up to the next multiple of 16 values, become zeros.
  template <int kSize, int kLines, class Line>
  TW_INLINE void copy(int offset, Index first, Index count, const Line& line_at) const {
    constexpr int kCells = 2 * divide_up(kSize, 16);
    constexpr int kThreads = Layout::kThreads;
    TW_EACH(i, divide_up(kLines * kCells, kThreads)) {
      const int line = (i * kThreads + thread_index()) / kCells;
      const int cell = (i * kThreads + thread_index()) % kCells;
      if (line >= kLines) continue;
      const bool valid = first + line < count && 8 * cell < kSize;
      copy_async(shared_address(shared_memory()) + offset + HeadTile<kSize, kLines>::offset(line, cell),
                 valid ? line_at(first + line) + 8 * cell : line_at(0), valid);
    }
  }

  const P& p_;
  const AttentionPart<Index>& part_;
};

#endif

}  // namespace tensorweld
