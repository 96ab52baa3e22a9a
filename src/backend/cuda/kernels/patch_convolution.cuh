// Convolutions of images with few channels. A block brings the patch of the image under a tile of results to shared
// memory, so generated code loads and converts each element once, and the windows are gathered from there. All the
// weights stay beside it while the block takes tile after tile, with the next patch on its way in registers.
//
// A tile has kLines lines of kRuns runs of 16 results, and a warp takes a run at a time. A pixel has kCells cells of 8
// channels. If kIsPaired, two pixels of 4 channels count as one, and if kHidesLastPixel, a window ends amid a pair.
//
// P is as in matmul.cuh, with one tile of columns. It also gives blocks(), runs_backward(), the result's images(),
// height() and width(), the window's taps, strides and dilations, and the accessor Image (image, y, x, channel), whose
// padding reaches beyond every patch.
#pragma once

#include "backend/cuda/kernels/finisher.cuh"
#include "backend/cuda/kernels/products.cuh"

namespace tensorweld {

template <class P>
class PatchConvolution {
 public:
  using Index = typename P::Index;
  using T = typename P::Element;

  explicit TW_INLINE PatchConvolution(const P& p) : p_(p) {}

  TW_INLINE void run() {
    if (!P::kWeightsAreEarly) wait_for_earlier_waves(p_);
    _Pragma("unroll 4") for (int byte = 16 * thread_index(); byte < kWeightBytes; byte += 16 * kThreads) {
      copy_async(shared_address(shared_memory()) + byte, static_cast<const char*>(p_.weights(0)) + byte, true);
    }
    commit_copies();
    uint32_t number = block_x();
    Tile next = tile_at(number);
    prepare_patch(next);
    follow_previous_kernel(p_);
    fetch_patch();
    wait_for_copies<0>();
    publish_to_tensor_cores();
    while (true) {
      store_patch();
      sync_block();
      const Tile tile = next;
      number += p_.blocks();
      if (number < tiles()) {
        next = tile_at(number);
        prepare_patch(next);
        fetch_patch();
      }
      _Pragma("unroll 1") for (int run = warp_; run < P::kLines * P::kRuns; run += kThreads / kWarp) {
        convolve(tile, run / P::kRuns, run % P::kRuns * 16);
      }
      if (number >= tiles()) return;
      sync_block();
    }
  }

 private:
  using Weights = typename TileWeights<P>::Layout;
  static constexpr int kThreads = kWarpgroup * P::kRowGroups;
  static constexpr int kChunkBytes = TileWeights<P>::kChunkBytes;
  static constexpr int kWeightBytes = P::kRounds * kChunkBytes;
  static constexpr int kWindowCells = P::kTapsY * P::kTapsX * P::kCells;
  static constexpr int kSteps = divide_up(kWindowCells, 2);
  static constexpr int kStepsTogether = 4;

  // A thread loads a cell at a time, or one pixel of a pair.
  static constexpr int kLoadsInPixel = P::kIsPaired ? 2 : P::kCells;
  static constexpr int kLoadsInLine = P::kPatchWidth * kLoadsInPixel;
  static constexpr int kPatchLoads = P::kPatchHeight * kLoadsInLine;
  static constexpr int kOwnLoads = divide_up(kPatchLoads, kThreads);
  static constexpr int kLoadWidth = P::kIsPaired ? 4 : 8;

  struct Tile {
    Index image, y, x;
  };

  TW_INLINE uint32_t tiles_across() const { return divide_up<Index>(p_.width(), 16 * P::kRuns); }
  TW_INLINE uint32_t tiles_down() const { return divide_up<Index>(p_.height(), P::kLines); }
  TW_INLINE uint32_t tiles() const { return p_.images() * tiles_down() * tiles_across(); }
  TW_INLINE Tile tile_at(uint32_t number) const {
    if (p_.runs_backward()) number = tiles() - 1 - number;
    const uint32_t band = number / tiles_across();
    return {static_cast<Index>(band / tiles_down()), static_cast<Index>(band % tiles_down() * P::kLines),
            static_cast<Index>(number % tiles_across() * 16 * P::kRuns)};
  }

  /// Each cell has a plane, in whose lines the pixels that are a stride apart lie side by side. So the cells that
  /// neighbouring results need of one tap are neighbours, and meet no bank twice.
  static TW_INLINE constexpr int offset_of(uint32_t y, uint32_t x, uint32_t cell) {
    constexpr int kPhase = divide_up(P::kPatchWidth, P::kStrideX);
    return 16 * (cell * P::kPlaneCells + (y * P::kStrideX + x % P::kStrideX) * kPhase + x / P::kStrideX);
  }
  static TW_INLINE constexpr int offset_in_window(int cell) {
    const int tap = least(cell, kWindowCells - 1) / P::kCells;
    return offset_of(tap / P::kTapsX * P::kDilationY, tap % P::kTapsX * P::kDilationX, cell % P::kCells);
  }

  /// The last few threads repeat the patch's last load.
  static TW_INLINE uint32_t own_load(int i) { return least(i * kThreads + thread_index(), kPatchLoads - 1); }

  TW_INLINE void prepare_patch(const Tile& tile) {
    TW_EACH(i, kOwnLoads) {
      const uint32_t place = own_load(i) % kLoadsInLine;
      const Index y = tile.y * P::kStrideY + own_load(i) / kLoadsInLine;
      const Index x = P::kIsPaired ? 2 * tile.x * P::kStrideX + place : tile.x * P::kStrideX + place / P::kCells;
      loads_[i].prepare(p_, tile.image, y, x, P::kIsPaired ? 0 : place % P::kCells * 8);
    }
  }
  TW_INLINE void fetch_patch() { TW_EACH(i, kOwnLoads) loads_[i].fetch(p_); }
  TW_INLINE void store_patch() {
    TW_EACH(i, kOwnLoads) {
      const uint32_t place = own_load(i) % kLoadsInLine;
      const int offset = offset_of(own_load(i) / kLoadsInLine, place / kLoadsInPixel, place % P::kCells) +
                         (P::kIsPaired ? place % 2 * 8 : 0);
      const Vec<T, kLoadWidth> values = loads_[i].finish(p_);
      if (i * kThreads + thread_index() < kPatchLoads)
        write(reinterpret_cast<T*>(shared_memory() + kWeightBytes + offset), values);
    }
  }

  /// The fragment of 16 windows for one step of the depth. What lies past a window is made zero, since a weight of zero
  /// would not hide an infinity.
  static TW_INLINE void gather(uint32_t* words, uint32_t corners, int step) {
    const int first = offset_in_window(2 * step);
    load_matrices<false>(words, corners + lane_index() / 16 * (offset_in_window(2 * step + 1) - first) + first);
    TW_EACH(i, 4) {
      const int cell = 2 * step + i / 2;
      const bool ends_line = P::kHidesLastPixel && cell % P::kTapsX == P::kTapsX - 1;
      if (cell >= kWindowCells || (ends_line && lane_in_quad() >= 2)) words[i] = 0;
    }
  }

  TW_INLINE void convolve(const Tile& tile, int y, int x) const {
    const bool is_inside = tile.y + y < p_.height();
    const Index line = (tile.image * p_.height() + tile.y + y) * p_.width();
    Finisher<P, 2, P::kColumns> finisher(
        0, [&](int /*pair*/) { return line + tile.x + x + quad_index(); }, 0);
    finisher.prepare(p_);
    finisher.fetch(p_);

    const uint32_t corners = shared_address(shared_memory()) + kWeightBytes + offset_of(y * P::kStrideY, 0, 0) +
                             16 * (x + lane_index() % 16);
    float sums[P::kColumns / 2];
    uint32_t words[2][kStepsTogether][4];
    TW_EACH(group, divide_up(kSteps, kStepsTogether)) {
      const int first = group * kStepsTogether;
      if (group >= 2) wait_for_products<1>();
      TW_EACH(i, kStepsTogether) if (first + i < kSteps) gather(words[group % 2][i], corners, first + i);
      TW_EACH(i, kStepsTogether) if (first + i < kSteps) pin_all(words[group % 2][i]);
      begin_products();
      TW_EACH(i, kStepsTogether) {
        const int k = 16 * (first + i);
        if (first + i >= kSteps) continue;
        multiply<T, P::kColumns, Weights>(sums, words[group % 2][i],
                                          matrix_address(shared_memory()) + k / P::kChunk * kChunkBytes, 0,
                                          k % P::kChunk / 8, k > 0);
      }
      commit_products();
    }
    finisher.anticipate(p_);
    wait_for_products<0>();
    pin_all(sums);
    finisher.finish(
        p_, [&](int half, int i) { return sums[i / 2 * 4 + half * 2 + i % 2]; }, is_inside ? line + p_.width() : 0);
  }

  const P& p_;
  const int warp_ = warp_index();
  typename P::Image loads_[kOwnLoads];
};

}  // namespace tensorweld
