// Attention in float32 arithmetic, without the tensor cores.
//
// Each of a block's kWarps warps takes kRows queries through the keys, 64 at a time, with a running softmax. A lane has
// two keys of the scores, and kColumns neighbouring columns of the result.
//
// P also gives Element, kKeySize, kValueSize, kHeadsPerKey, kScale, kCausal, heads(), queries(), keys(),
// output(batch, head, query), the accessors Query, Key and Value of 4 floats, and if kHasMask, Mask and kMaskIsAdded.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

template <class P>
class PlainAttention {
 public:
  using Index = typename P::Index;

  explicit TW_INLINE PlainAttention(const P& p) : p_(p) {
    const Index query_tiles = divide_up<Index>(p.queries(), kQueries);
    // Under a causal mask the last queries have the most work, so they start first.
    first_query_ = (query_tiles - 1 - block_x() % query_tiles) * kQueries;
    head_ = block_x() / query_tiles % p.heads();
    batch_ = block_x() / query_tiles / p.heads();
  }

  TW_INLINE void run() {
    follow_previous_kernel(p_);
    Lines<typename P::Query, kQueries, P::kKeySize> queries;
    queries.fetch(p_, batch_, head_, first_query_, p_.queries());
    TW_EACH(row, P::kRows) peaks_[row] = -kInfinity;
    const Index end = P::kCausal ? least(p_.keys(), first_query_ + kQueries) : p_.keys();
    Lines<typename P::Key, kKeys, P::kKeySize> keys;
    Lines<typename P::Value, kKeys, P::kValueSize> values;
    const auto fetch = [&](Index first_key) {
      keys.fetch(p_, batch_, head_ / P::kHeadsPerKey, first_key, p_.keys());
      values.fetch(p_, batch_, head_ / P::kHeadsPerKey, first_key, p_.keys());
    };
    fetch(0);
    queries.store(p_, queries_, kKeyStride);
    for (Index first_key = 0; first_key < end; first_key += kKeys) {
      Masks masks;
      fetch_masks(masks, first_key);
      keys.store(p_, keys_, kKeyStride);
      values.store(p_, values_, kValueStride);
      sync_block();
      if (first_key + kKeys < end) fetch(first_key + kKeys);
      weigh(masks, first_key);
      sync_warp();
      mix();
      sync_block();
    }
    finish();
  }

 private:
  static constexpr int kKeys = 64;
  static constexpr int kQueries = P::kWarps * P::kRows;
  /// An odd number of vectors, so that the lanes' keys lie in different banks.
  static constexpr int kKeyStride = (P::kKeySize / 4 | 1) * 4;
  static constexpr int kValueStride = kWarp * P::kColumns;

  /// Lines on their way to shared memory. Those past the end repeat the last.
  template <class Accessor, int kLines, int kSize>
  struct Lines {
    static constexpr int kThreads = P::kWarps * kWarp;
    static constexpr int kVectors = kLines * kSize / 4;
    Accessor accessors[divide_up(kVectors, kThreads)];

    static TW_INLINE int vector(int i) { return least(i * kThreads + thread_index(), kVectors - 1); }
    TW_INLINE void fetch(const P& p, Index batch, Index head, Index first, Index count) {
      TW_EACH(i, divide_up(kVectors, kThreads)) {
        accessors[i].prepare(p, batch, head, least<Index>(first + vector(i) / (kSize / 4), count - 1),
                             vector(i) % (kSize / 4) * 4);
        accessors[i].fetch(p);
      }
    }
    TW_INLINE void store(const P& p, float* lines, int stride) {
      TW_EACH(i, divide_up(kVectors, kThreads)) {
        if (i * kThreads + thread_index() >= kVectors) continue;
        write(lines + vector(i) / (kSize / 4) * stride + vector(i) % (kSize / 4) * 4, accessors[i].finish(p));
      }
    }
  };

  TW_INLINE Index query(int row) const { return first_query_ + warp_ * P::kRows + row; }

  using Masks = typename P::Mask[2][P::kRows];

  TW_INLINE void fetch_masks([[maybe_unused]] Masks& masks, [[maybe_unused]] Index first_key) const {
    if constexpr (P::kHasMask) {
      TW_EACH(i, 2) TW_EACH(row, P::kRows) {
        masks[i][row].prepare(p_, batch_, head_, least(query(row), p_.queries() - 1),
                              least(first_key + i * kWarp + lane_index(), p_.keys() - 1));
        masks[i][row].fetch(p_);
      }
    }
  }

  TW_INLINE float masked(float score, [[maybe_unused]] typename P::Mask& mask, int row, Index key) const {
    if (key >= p_.keys() || (P::kCausal && key > query(row))) return -kInfinity;
    if constexpr (P::kHasMask) {
      const auto value = widen(mask.finish(p_)[0]);
      if constexpr (P::kMaskIsAdded) return value == -kInfinity ? value : score + value;
      if (!value) return -kInfinity;
    }
    return score;
  }

  /// Leaves the warp's weights of a tile in shared memory, and scales down what it has mixed so far.
  TW_INLINE void weigh(Masks& masks, Index first_key) {
    float scores[2][P::kRows] = {};
    _Pragma("unroll 4") for (int k = 0; k < P::kKeySize; k += 4) {
      Vec<float, 4> keys[2];
      TW_EACH(i, 2) keys[i] = read<4>(keys_ + (i * kWarp + lane_index()) * kKeyStride + k);
      TW_EACH(row, P::kRows) {
        const Vec<float, 4> query = read<4>(queries_ + (warp_ * P::kRows + row) * kKeyStride + k);
        TW_EACH(i, 2) TW_EACH(j, 4) scores[i][row] += query[j] * keys[i][j];
      }
    }
    TW_EACH(row, P::kRows) TW_EACH(i, 2) {
      scores[i][row] = masked(scores[i][row] * P::kScale, masks[i][row], row, first_key + i * kWarp + lane_index());
    }
    Vec<float, P::kRows> weights[2];
    TW_EACH(row, P::kRows) {
      const float peak =
          math::maximum(peaks_[row], across_lanes<Max, kWarp>(math::maximum(scores[0][row], scores[1][row])));
      // Rows that have seen no key count from 0, which avoids the difference of infinities.
      const float origin = peak == -kInfinity ? 0 : peak;
      const float decay = exp2_fast((peaks_[row] - origin) * kLog2E);
      peaks_[row] = peak;
      TW_EACH(i, 2) weights[i].set(row, exp2_fast((scores[i][row] - origin) * kLog2E));
      totals_[row] = totals_[row] * decay + weights[0][row] + weights[1][row];
      TW_EACH(column, P::kColumns) mixed_[row][column] *= decay;
    }
    TW_EACH(i, 2) write(weights_ + (i * kWarp + lane_index()) * P::kRows, weights[i]);
  }

  TW_INLINE void mix() {
    if (lane_index() * P::kColumns >= P::kValueSize) return;
    _Pragma("unroll 8") for (int key = 0; key < kKeys; ++key) {
      const auto weights = read<P::kRows>(weights_ + key * P::kRows);
      const auto values = read<P::kColumns>(values_ + key * kValueStride + lane_index() * P::kColumns);
      TW_EACH(row, P::kRows) TW_EACH(column, P::kColumns) mixed_[row][column] += weights[row] * values[column];
    }
  }

  TW_INLINE void finish() const {
    TW_EACH(row, P::kRows) {
      const float total = across_lanes<Sum, kWarp>(totals_[row]);
      Vec<float, P::kColumns> result;
      TW_EACH(column, P::kColumns) result.set(column, total == 0 ? 0 : mixed_[row][column] / total);
      if (query(row) < p_.queries() && lane_index() * P::kColumns < P::kValueSize) {
        write(p_.output(batch_, head_, query(row)) + lane_index() * P::kColumns,
              to_vector<typename P::Element, P::kColumns>(result));
      }
    }
  }

  const P& p_;
  const int warp_ = warp_index();
  float* const queries_ = reinterpret_cast<float*>(shared_memory());
  float* const keys_ = queries_ + kQueries * kKeyStride;
  float* const values_ = keys_ + kKeys * kKeyStride;
  float* const weights_ = values_ + kKeys * kValueStride + warp_ * kKeys * P::kRows;
  Index batch_, head_, first_query_;
  float peaks_[P::kRows];
  float totals_[P::kRows] = {};
  float mixed_[P::kRows][P::kColumns] = {};
};

}  // namespace tensorweld
