// Products of a few rows by weights stored [columns, depth], at the speed of memory.
//
// A block has kGroups groups of kLanes threads. A group takes kColumns columns, and shares out the depth in kTurns
// turns of kLoads vectors a thread. The first turn's weights are in registers before the kernel before has ended.
//
// P also gives Element, kRows, kDepth, kWidth, columns(), line(column), and the accessors Input (0, row, k) and
// Output (0, row, column). If kMeasuresInput, it finds the Moments of each row, by kEpsilon and kCentred.
// If kScales, each line is multiplied by the vector scales() of Scale, and then rounded if kRoundsScaled.
#pragma once

#include "backend/cuda/kernels/row_measures.cuh"

namespace tensorweld {

/// Adds up each of `kCount` values over `kLanes` lanes. Each exchange also halves the values that a lane carries, so
/// the totals end spread out: a lane's `values[i]` is the total of value `first + i`, and `first` is returned.
template <int kCount, int kLanes>
TW_INLINE int spread_sums(float* values) {
  if constexpr (kLanes == 1) {
    return 0;
  } else if constexpr (kCount % 2 == 1) {
    TW_EACH(i, kCount) values[i] = across_lanes<Sum, kLanes>(values[i]);
    return 0;
  } else {
    const bool upper = (lane_index() & kLanes / 2) != 0;
    TW_EACH(i, kCount / 2) {
      const float low = values[i];
      const float high = values[i + kCount / 2];
      values[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, kLanes / 2);
    }
    return (upper ? kCount / 2 : 0) + spread_sums<kCount / 2, kLanes / 2>(values);
  }
}
/// How many halvings spread_sums makes, as a power of two.
TW_INLINE constexpr int spread_of(int count, int lanes) { return least(count & -count, lanes); }

template <class P>
class Matvec {
 public:
  using Index = typename P::Index;
  using T = typename P::Element;

  explicit TW_INLINE Matvec(const P& p) : p_(p) {}

  TW_INLINE void run() {
    load_turn(0);
    const int row = thread_index() / (kBlockColumns / P::kWidth);
    const int place = thread_index() % (kBlockColumns / P::kWidth) * P::kWidth;
    const bool finishes = row < P::kRows && first_column_ + place < p_.columns();
    typename P::Output output;
    if (finishes) output.prepare(p_, 0, row, first_column_ + place);
    measures_.prepare(p_, 0);

    follow_previous_kernel(p_);
    fetch_inputs();
    if (finishes) output.fetch(p_);
    measures_.fetch(p_);
    multiply_turn(0);
    for (int turn = 1; turn < P::kTurns; ++turn) {
      load_turn(turn);
      fetch_inputs();
      multiply_turn(turn);
    }

    float* products = reinterpret_cast<float*>(shared_memory());
    float* measures = products + P::kGroups * kWarps * kProducts;
    share<kProducts>(products_, products);
    if (P::kMeasuresInput) share<2 * P::kRows>(measures_.sums(), measures);
    sync_block();
    if (!finishes) return;

    Vec<float, P::kWidth> product;
    TW_EACH(i, P::kWidth)
    product.set(i, total<kProducts>(products, place / P::kColumns, row * P::kColumns + place % P::kColumns + i));
    const auto measured = [&](int i) { return P::kMeasuresInput ? total<2 * P::kRows>(measures, 0, 2 * row + i) : 0; };
    output.finish(p_, product, true, measures_.moments(row, measured(0), measured(1)));
  }

 private:
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kScaleLoads = sizeof(typename P::Scale) / sizeof(T);
  static constexpr int kBlockColumns = P::kGroups * P::kColumns;
  static constexpr int kProducts = P::kRows * P::kColumns;
  static constexpr int kLanesInWarp = least(P::kLanes, kWarp);
  static constexpr int kWarps = P::kLanes / kLanesInWarp;

  TW_INLINE int k_of(int turn, int load) const { return ((turn * P::kLoads + load) * P::kLanes + lane_) * kVector; }
  TW_INLINE bool inside(int turn, int load) const {
    return P::kTurns * P::kLoads * P::kLanes * kVector == P::kDepth || k_of(turn, load) < P::kDepth;
  }

  TW_INLINE void load_turn(int turn) {
    TW_EACH(load, P::kLoads) {
      const int k = inside(turn, load) ? k_of(turn, load) : 0;
      TW_EACH(i, P::kColumns) {
        const Index column = least(first_column_ + group_ * P::kColumns + i, p_.columns() - 1);
        load_weights<P::kWeightsAreReadOnce>(weights_[load][i], p_.line(column) + k);
      }
      if constexpr (P::kScales) {
        TW_EACH(i, kScaleLoads) load_weights<false>(scales_[load][i], p_.scales() + k + i * kVector / kScaleLoads);
      }
      TW_EACH(row, P::kRows) inputs_[load][row].prepare(p_, 0, row, k);
    }
  }
  TW_INLINE void fetch_inputs() { TW_EACH(load, P::kLoads) TW_EACH(row, P::kRows) inputs_[load][row].fetch(p_); }

  TW_INLINE float product(float x, int load, int column, int k) const {
    const float weight = widen(bit_cast<Vec<T, kVector>>(weights_[load][column])[k]);
    if constexpr (P::kScales) {
      constexpr int kCount = kVector / kScaleLoads;
      const float scale = widen(bit_cast<Vec<typename P::Scale, kCount>>(scales_[load][k / kCount])[k % kCount]);
      return P::kRoundsScaled ? x * widen(convert<T>(weight * scale)) : x * scale * weight;
    } else {
      return x * weight;
    }
  }

  TW_INLINE void multiply_turn(int turn) {
    TW_EACH(load, P::kLoads) TW_EACH(row, P::kRows) {
      if (!inside(turn, load)) continue;
      const auto input = inputs_[load][row].finish(p_);
      TW_EACH(k, kVector) {
        const float x = widen(input[k]);
        TW_EACH(i, P::kColumns) products_[row * P::kColumns + i] += product(x, load, i, k);
        measures_.add(row, x);
      }
    }
  }

  /// Leaves each warp's totals in shared memory.
  template <int kCount>
  TW_INLINE void share(float* values, float* totals) const {
    constexpr int kSpread = spread_of(kCount, kLanesInWarp);
    const int first = spread_sums<kCount, kLanesInWarp>(values);
    if (lane_ % (kLanesInWarp / kSpread) != 0) return;
    TW_EACH(i, kCount / kSpread) totals[thread_index() / kLanesInWarp * kCount + first + i] = values[i];
  }
  template <int kCount>
  static TW_INLINE float total(const float* totals, int group, int index) {
    float sum = 0;
    TW_EACH(warp, kWarps) sum += totals[(group * kWarps + warp) * kCount + index];
    return sum;
  }

  const P& p_;
  const int lane_ = thread_index() % P::kLanes;
  const int group_ = thread_index() / P::kLanes;
  const Index first_column_ = static_cast<Index>(block_x()) * kBlockColumns;
  uint32_t weights_[P::kLoads][P::kColumns][4];
  uint32_t scales_[P::kLoads][kScaleLoads][4];
  typename P::Input inputs_[P::kLoads][P::kRows];
  float products_[kProducts] = {};
  RowMeasures<P> measures_;
};

}  // namespace tensorweld
