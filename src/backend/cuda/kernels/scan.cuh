// Running reductions. The order of additions is fixed, so equal calls give equal bits.
//
// A tensor is seen as `rows()` lines of `length()` elements, which lie `stride()` apart in the result. P also gives
// Combine, Total, identity(), output() and the accessor Input (row, position).
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

/// Where the element `position` of a line is in a dense tensor whose lines have `length` elements.
template <class Index>
TW_INLINE Index offset_in_lines(Index row, Index position, Index length, Index stride) {
  const Index outer = divide_index(row, stride);
  return (outer * length + position) * stride + (row - outer * stride);
}

template <class T>
struct Prefix {
  T before, total;
};

/// Over each `kLanes` neighbouring lanes of a warp.
template <class Combine, int kLanes, class T>
TW_INLINE Prefix<T> scan_lanes(T value, T identity) {
  Prefix<T> prefix{identity, value};
  TW_UNROLL
  for (int mask = 1; mask < kLanes; mask *= 2) {
    const T other = shuffle_xor(prefix.total, mask);
    if ((thread_index() & mask) != 0) prefix.before = Combine{}(other, prefix.before);
    prefix.total = Combine{}(prefix.total, other);
  }
  return prefix;
}

/// Over each `kWarps` neighbouring warps of a block, whose lanes agree on `value`. `parts` has a place for each warp.
template <class Combine, int kWarps, class T>
TW_INLINE Prefix<T> scan_warps(T value, T identity, T* parts) {
  if (kWarps == 1) return {identity, value};
  const int warp = thread_index() / kWarp;
  if (lane_index() == 0) parts[warp] = value;
  sync_block();
  Prefix<T> prefix{identity, identity};
  TW_EACH(i, kWarps) {
    if (i == warp % kWarps) prefix.before = prefix.total;
    prefix.total = Combine{}(prefix.total, parts[warp / kWarps * kWarps + i]);
  }
  sync_block();
  return prefix;
}

/// A total that one block leaves for others. Each word has half of it and a mark, so that no fence is needed.
template <class T>
struct Posted {
  static constexpr int kWords = sizeof(T) == 8 ? 2 : 1;
  volatile uint64_t words[kWords];

  TW_INLINE void post(T value) {
    uint32_t halves[kWords] = {};
    memcpy(halves, &value, sizeof(T));
    TW_EACH(i, kWords) words[i] = uint64_t{1} << 32 | halves[i];
  }
  TW_INLINE T wait() const {
    uint32_t halves[kWords];
    TW_EACH(i, kWords) {
      uint64_t word = 0;
      while (word == 0) word = words[i];
      halves[i] = static_cast<uint32_t>(word);
    }
    T value;
    memcpy(&value, halves, sizeof(T));
    return value;
  }
};

/// Posts a tile's total, and gives that of all tiles before it. The last tile of each kThreads also posts the total of
/// those, so no block waits for a chain of others. Blocks start in order, so those that it waits for are running.
template <class P, class T>
TW_INLINE T total_of_earlier_tiles(const P& p, typename P::Index row, int tile, int tiles, T total, T* parts) {
  using Combine = typename P::Combine;
  const auto sum = [&](T own) {
    return scan_warps<Combine, P::kThreads / kWarp>(across_lanes<Combine, kWarp>(own), p.identity(), parts).total;
  };
  auto* of_tiles = reinterpret_cast<Posted<T>*>(p.posts()) + row * (tiles + tiles / P::kThreads);
  auto* of_groups = of_tiles + tiles;
  const int group = tile / P::kThreads;
  const int place = tile % P::kThreads;
  if (thread_index() == 0) of_tiles[tile].post(total);
  const T in_group = sum(thread_index() < place ? of_tiles[tile - place + thread_index()].wait() : p.identity());
  if (thread_index() == 0 && place == P::kThreads - 1) of_groups[group].post(Combine{}(in_group, total));
  if (group == 0) return in_group;
  T own = p.identity();
  for (int i = thread_index(); i < group; i += P::kThreads) own = Combine{}(own, of_groups[i].wait());
  return Combine{}(sum(own), in_group);
}

/// A chained scan needs its posts to start as zeros.
template <class P>
TW_INLINE void clear_words(const P& p) {
  follow_previous_kernel(p);
  const typename P::Index word = block_x() * P::kThreads + thread_index();
  if (word < p.words()) p.output()[word] = 0;
}

/// For contiguous lines. kLanes threads take a tile of a line at a time, each kSteps vectors of kWidth. If kChained,
/// each tile has a block of its own.
template <class P>
TW_INLINE void scan_rows(const P& p) {
  using Index = typename P::Index;
  using T = typename P::Total;
  using Combine = typename P::Combine;
  constexpr int kInWarp = least(P::kLanes, kWarp);
  constexpr int kTile = P::kLanes * P::kSteps * P::kWidth;
  const int lane = thread_index() % P::kLanes;
  const int tiles = static_cast<int>(divide_up<Index>(p.length(), kTile));
  const Index block = block_x();
  const Index row = P::kChained ? block / tiles : block * (P::kThreads / P::kLanes) + thread_index() / P::kLanes;
  const int first = P::kChained ? static_cast<int>(block % tiles) : 0;
  T* parts = reinterpret_cast<T*>(shared_memory());
  follow_previous_kernel(p);

  T carry = p.identity();
  for (int tile = first; tile < (P::kChained ? first + 1 : tiles); ++tile) {
    const Index start = Index{tile} * kTile + (lane / kInWarp * P::kSteps * kInWarp + lane % kInWarp) * P::kWidth;
    // What is read beyond the end comes after all that is written, and so changes nothing.
    typename P::Input inputs[P::kSteps];
    TW_EACH(i, P::kSteps) {
      inputs[i].prepare(p, least(row, p.rows() - 1),
                        least<Index>(start + i * kInWarp * P::kWidth, p.length() - P::kWidth));
      inputs[i].fetch(p);
    }
    T values[P::kSteps][P::kWidth];
    T in_warp = p.identity();
    TW_EACH(i, P::kSteps) {
      const auto given = inputs[i].finish(p);
      TW_EACH(j, P::kWidth) values[i][j] = j == 0 ? given[0] : Combine{}(values[i][j - 1], given[j]);
      const Prefix<T> lanes = scan_lanes<Combine, kInWarp>(values[i][P::kWidth - 1], p.identity());
      const T before = Combine{}(in_warp, lanes.before);
      TW_EACH(j, P::kWidth) values[i][j] = Combine{}(before, values[i][j]);
      in_warp = Combine{}(in_warp, lanes.total);
    }
    const Prefix<T> warps = scan_warps<Combine, P::kLanes / kInWarp>(in_warp, p.identity(), parts);
    if constexpr (P::kChained) carry = total_of_earlier_tiles(p, row, tile, tiles, warps.total, parts);
    const T before = Combine{}(carry, warps.before);
    TW_EACH(i, P::kSteps) {
      const Index position = start + i * kInWarp * P::kWidth;
      Vec<T, P::kWidth> totals;
      TW_EACH(j, P::kWidth) totals.set(j, Combine{}(before, values[i][j]));
      if (row < p.rows() && position < p.length()) {
        write(p.output() + row * p.length() + position, to_vector<typename P::Element, P::kWidth>(totals));
      }
    }
    carry = Combine{}(carry, warps.total);
  }
}

/// For lines that lie side by side. Neighbouring threads take neighbouring lines, and kLanes threads share each line,
/// kSteps elements in a row at a time.
template <class P>
TW_INLINE void scan_columns(const P& p) {
  using Index = typename P::Index;
  using T = typename P::Total;
  using Combine = typename P::Combine;
  constexpr int kLines = P::kThreads / P::kLanes;
  const int lane = thread_index() / kLines;
  const Index row = Index{block_x()} * kLines + thread_index() % kLines;
  T* parts = reinterpret_cast<T*>(shared_memory()) + thread_index() % kLines;
  follow_previous_kernel(p);

  T carry = p.identity();
  for (Index tile = 0; tile < p.length(); tile += P::kLanes * P::kSteps) {
    const Index start = tile + lane * P::kSteps;
    typename P::Input inputs[P::kSteps];
    TW_EACH(i, P::kSteps) {
      inputs[i].prepare(p, least(row, p.rows() - 1), least<Index>(start + i, p.length() - 1));
      inputs[i].fetch(p);
    }
    T values[P::kSteps];
    TW_EACH(i, P::kSteps) values[i] = Combine{}(i == 0 ? p.identity() : values[i - 1], inputs[i].finish(p)[0]);
    Prefix<T> lanes{p.identity(), values[P::kSteps - 1]};
    if constexpr (P::kLanes > 1) {
      parts[lane * kLines] = lanes.total;
      sync_block();
      lanes.total = p.identity();
      TW_EACH(i, P::kLanes) {
        if (i == lane) lanes.before = lanes.total;
        lanes.total = Combine{}(lanes.total, parts[i * kLines]);
      }
      sync_block();
    }
    const T before = Combine{}(carry, lanes.before);
    auto* output = p.output() + offset_in_lines(row, start, p.length(), p.stride());
    TW_EACH(i, P::kSteps) {
      if (row < p.rows() && start + i < p.length()) {
        output[i * p.stride()] = convert<typename P::Element>(Combine{}(before, values[i]));
      }
    }
    carry = Combine{}(carry, lanes.total);
  }
}

}  // namespace tensorweld
