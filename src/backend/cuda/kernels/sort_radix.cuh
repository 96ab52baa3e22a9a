// Sorts long lines by one byte of their keys at a time, from the lowest. A block takes a tile of a line.
//
// A pass has three launches: `count_digits` fills counts [line, digit, tile], a scan runs along the tiles, and
// `move_by_digit` puts each entry in its place. The first pass reads the tensor, and the last writes only positions.
#pragma once

#include "backend/cuda/kernels/sort_keys.cuh"

namespace tensorweld {

constexpr int kDigits = 256;  // And threads.

/// A thread's entries. A warp has a stretch of the tile, in which neighbouring lanes have neighbouring entries.
template <class P>
struct RadixTile {
  using Index = typename P::Index;
  using Key = typename P::Key;
  static constexpr int kSize = kDigits * P::kItems;

  Index tiles, row, tile, first;
  Key keys[P::kItems];

  TW_INLINE explicit RadixTile(const P& p)
      : tiles(divide_up<Index>(p.length(), kSize)),
        row(block_x() / tiles),
        tile(block_x() % tiles),
        first(tile * kSize + thread_index() / kWarp * kWarp * P::kItems + lane_index()) {
    follow_previous_kernel(p);
    if constexpr (P::kIsFirst) {
      read_keys<P::kItems>(p, row, first, kWarp, [&](int i, Key key) { keys[i] = key; });
    } else {
      TW_EACH(i, P::kItems) keys[i] = p.keys_in()[offset(p, i)];
    }
    // What lies beyond the line stays at its end.
    TW_EACH(i, P::kItems) keys[i] = position(i) < p.length() ? keys[i] : static_cast<Key>(~Key{0});
  }

  TW_INLINE Index position(int i) const { return first + i * kWarp; }
  TW_INLINE Index offset(const P& p, int i) const { return row * p.length() + least(position(i), p.length() - 1); }
  /// The counts of this thread's digit.
  TW_INLINE uint32_t* counts(const P& p) const { return p.counts() + (row * kDigits + thread_index()) * tiles; }
};

template <class P>
TW_INLINE int digit_of(const P& p, typename P::Key key) {
  return static_cast<int>(key >> p.shift()) & (kDigits - 1);
}

template <class P>
TW_INLINE void count_digits(const P& p) {
  auto* counts = reinterpret_cast<uint32_t*>(shared_memory());
  counts[thread_index()] = 0;
  const RadixTile<P> own(p);
  sync_block();
  TW_EACH(i, P::kItems) increase(counts + digit_of(p, own.keys[i]), 1);
  sync_block();
  own.counts(p)[own.tile] = counts[thread_index()];
}

/// The lanes that have the same digit as this one.
TW_INLINE uint32_t lanes_with(int digit) {
  uint32_t peers = ~0U;
  TW_EACH(bit, 8) {
    const bool is_set = (digit & 1 << bit) != 0;
    const uint32_t set = lanes_where(is_set);
    peers &= is_set ? set : ~set;
  }
  return peers;
}

template <class P>
TW_INLINE void move_by_digit(const P& p) {
  using Index = typename P::Index;
  using Key = typename P::Key;
  constexpr int kWarps = kDigits / kWarp;
  constexpr int kSize = RadixTile<P>::kSize;
  auto* parts = reinterpret_cast<uint64_t*>(shared_memory());
  auto* by_warp = reinterpret_cast<uint32_t*>(parts + kWarps);  // [warp, digit]
  uint32_t* shifts = by_warp + kWarps * kDigits;                // From a place in the tile to one in the line.
  uint32_t* sorted_positions = shifts + kDigits;
  auto* sorted_keys = reinterpret_cast<Key*>(sorted_positions + kSize);
  uint32_t* of_warp = by_warp + thread_index() / kWarp * kDigits;

  TW_EACH(warp, kWarps) by_warp[warp * kDigits + thread_index()] = 0;
  const RadixTile<P> own(p);
  uint32_t positions[P::kItems];
  TW_EACH(i, P::kItems) {
    positions[i] = static_cast<uint32_t>(own.position(i));
    if constexpr (!P::kIsFirst) positions[i] = p.positions_in()[own.offset(p, i)];
  }
  const uint32_t up_to_tile = own.counts(p)[own.tile];
  const uint32_t in_line = own.counts(p)[own.tiles - 1];
  sync_block();

  // An entry's rank among those of its warp and digit.
  uint32_t ranks[P::kItems];
  TW_EACH(i, P::kItems) {
    const int digit = digit_of(p, own.keys[i]);
    const uint32_t peers = lanes_with(digit);
    const int earlier = count_bits(peers & ((1U << lane_index()) - 1));
    ranks[i] = of_warp[digit] + earlier;
    sync_warp();
    if (earlier == 0) of_warp[digit] = ranks[i] + count_bits(peers);
    sync_warp();
  }
  sync_block();

  // Each thread finds where its digit begins in the line and in the tile, in the two halves of one sum.
  uint32_t in_warps[kWarps];
  uint32_t in_tile = 0;
  TW_EACH(warp, kWarps) {
    in_warps[warp] = in_tile;
    in_tile += by_warp[warp * kDigits + thread_index()];
  }
  const Prefix<uint64_t> lanes = scan_lanes<Sum, kWarp>(uint64_t{in_line} << 32 | in_tile, uint64_t{0});
  const uint64_t starts = lanes.before + scan_warps<Sum, kWarps>(lanes.total, uint64_t{0}, parts).before;
  const auto start_in_tile = static_cast<uint32_t>(starts);
  TW_EACH(warp, kWarps) by_warp[warp * kDigits + thread_index()] = start_in_tile + in_warps[warp];
  shifts[thread_index()] = static_cast<uint32_t>(starts >> 32) + up_to_tile - in_tile - start_in_tile;
  sync_block();

  // Sorting the tile first lets neighbours write neighbours.
  TW_EACH(i, P::kItems) {
    const uint32_t place = of_warp[digit_of(p, own.keys[i])] + ranks[i];
    sorted_keys[place] = own.keys[i];
    sorted_positions[place] = positions[i];
  }
  sync_block();
  TW_EACH(i, P::kItems) {
    const int place = i * kDigits + thread_index();
    const Key key = sorted_keys[place];
    const Index target = shifts[digit_of(p, key)] + static_cast<uint32_t>(place);
    if constexpr (P::kIsLast) {
      if (target < p.count())
        p.output()[offset_in_lines(own.row, target, p.count(), p.stride())] = sorted_positions[place];
    } else if (target < p.length()) {
      p.keys_out()[own.row * p.length() + target] = key;
      p.positions_out()[own.row * p.length() + target] = sorted_positions[place];
    }
  }
}

}  // namespace tensorweld
