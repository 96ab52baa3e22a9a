// Attention for a lone query, as in decoding: one cluster for each head, which shares out the keys.
//
// kLanes neighbouring threads take one key, 16 bytes each, and a thread holds kHeld keys and values at a time. A cache
// that the call has not written yet is read while the kernel before still runs, and only where the mask shows it.
//
// P also gives Element, kSize, kHeadsPerKey, kScale, kThreads, kCluster, heads(), keys(), output(batch, head, 0), and
// accessors on (batch, head, line, element): Query, Key, Value, and Mask if kHasMask.
// If kAppends, the kernel also writes the line `position()` of the caches, which the accessors NewKey and NewValue
// give, at key_line() and value_line(). A position outside the cache goes to report_position().
#pragma once

#include "backend/cuda/kernels/inbox.cuh"

namespace tensorweld {

template <class P>
class DecodeAttention {
 public:
  using Index = typename P::Index;
  using T = typename P::Element;

  explicit TW_INLINE DecodeAttention(const P& p) : p_(p) {}

  TW_INLINE void run() {
    inbox_.expect(rank_ == 0 ? kParts * kSlotsPerPart : 0);
    if (P::kCluster > 1) sync_block();
    inbox_.open();
    typename P::Query query;
    typename P::NewKey new_key;
    typename P::NewValue new_value;
    query.prepare(p_, batch_, head_, 0, element_);
    if constexpr (P::kAppends) {
      new_key.prepare(p_, batch_, key_head_, 0, element_);
      new_value.prepare(p_, batch_, key_head_, 0, element_);
      position_ = p_.position();
    }
    if (P::kMaskIsEarly) prepare_turn(0);
    inbox_.wait_until_all_are_open();

    follow_previous_kernel(p_);
    query.fetch(p_);
    if constexpr (P::kAppends) new_key.fetch(p_), new_value.fetch(p_);
    if (!P::kMaskIsEarly) prepare_turn(0);
    fetch_turn();
    const auto values = query.finish(p_);
    TW_EACH(i, kVector) query_[i] = has_elements_ ? widen(values[i]) * P::kScale : 0;
    if constexpr (P::kAppends) {
      append(to_vector<T, kVector>(new_key.finish(p_)), to_vector<T, kVector>(new_value.finish(p_)));
    }

    mix_turn(0);
    for (Index first = kKeysPerTurn; first < p_.keys(); first += kKeysPerTurn) {
      prepare_turn(first);
      fetch_turn();
      mix_turn(first);
    }
    post();
    inbox_.collect(rank_ == 0);
    if (rank_ == 0) finish();
  }

 private:
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kKeysInWarp = kWarp / P::kLanes;
  static constexpr int kParts = P::kCluster * P::kThreads / kWarp;
  static constexpr int kKeysPerTurn = kParts * kKeysInWarp * P::kHeld;
  static constexpr int kFours = P::kSize / 4;
  static constexpr int kSlotsPerPart = kFours + 1;

  TW_INLINE int part() const { return thread_index() / kWarp * P::kCluster + rank_; }
  /// Parts take turns along the keys, so that all have work however much of the cache is in use.
  TW_INLINE Index key_of(Index first, int held) const {
    return first + (held * kParts + part()) * kKeysInWarp + lane_index() / P::kLanes;
  }

  TW_INLINE void prepare_turn(Index first) {
    TW_EACH(i, P::kHeld) {
      const Index key = key_of(first, i);
      bias_[i] = key < p_.keys() ? 0 : -kInfinity;
      if constexpr (P::kHasMask) {
        typename P::Mask mask;
        mask.prepare(p_, batch_, head_, 0, least(key, p_.keys() - 1));
        mask.fetch(p_);
        const auto value = widen(mask.finish(p_)[0]);
        if (key < p_.keys()) bias_[i] = P::kMaskIsAdded ? value : value ? 0 : -kInfinity;
      }
    }
    TW_EACH(i, P::kHeld) {
      keys_[i] = {};
      values_[i] = {};
      if (!is_visible(i)) continue;
      keys_[i].prepare(p_, batch_, key_head_, key_of(first, i), element_);
      values_[i].prepare(p_, batch_, key_head_, key_of(first, i), element_);
    }
  }
  TW_INLINE void fetch_turn() { TW_EACH(i, P::kHeld) if (is_visible(i)) keys_[i].fetch(p_), values_[i].fetch(p_); }
  TW_INLINE bool is_visible(int held) const { return bias_[held] != -kInfinity; }

  TW_INLINE void append(const Vec<T, kVector>& key, const Vec<T, kVector>& value) {
    new_key_ = key;
    new_value_ = value;
    // Other blocks may be reading this line, but they use their own copy of the new one.
    if (head_ % P::kHeadsPerKey != 0 || rank_ != P::kCluster - 1 || thread_index() >= P::kLanes || !has_elements_) {
      return;
    }
    if constexpr (P::kAppends) {
      if (position_ < 0 || position_ >= p_.keys()) return p_.report_position();
      write(p_.key_line(batch_, key_head_, position_) + element_, key);
      write(p_.value_line(batch_, key_head_, position_) + element_, value);
    }
  }

  static TW_INLINE float share_of(float peak, float highest) {
    return peak == -kInfinity ? 0 : exp2_fast((peak - highest) * kLog2E);
  }

  TW_INLINE void mix_turn(Index first) {
    float scores[P::kHeld];
    float highest = peak_;
    TW_EACH(i, P::kHeld) {
      float dot = 0;
      if (is_visible(i)) {
        const Vec<T, kVector> key = choose(is_new(first, i), new_key_, to_vector<T, kVector>(keys_[i].finish(p_)));
        TW_EACH(j, kVector) dot += query_[j] * widen(key[j]);
      }
      scores[i] = across_lanes<Sum, P::kLanes>(dot) + bias_[i];
      highest = math::maximum(highest, scores[i]);
    }
    highest = across_lanes<Max, kKeysInWarp, P::kLanes>(highest);
    const float decay = share_of(peak_, highest);
    peak_ = highest;
    total_ *= decay;
    TW_EACH(j, kVector) mixed_[j] *= decay;
    TW_EACH(i, P::kHeld) {
      if (!is_visible(i)) continue;
      const float weight = share_of(scores[i], highest);
      const Vec<T, kVector> value = choose(is_new(first, i), new_value_, to_vector<T, kVector>(values_[i].finish(p_)));
      total_ += weight;
      TW_EACH(j, kVector) mixed_[j] += weight * widen(value[j]);
    }
  }
  TW_INLINE bool is_new(Index first, int held) const { return P::kAppends && key_of(first, held) == position_; }

  /// Sends the warp's part to the first block.
  TW_INLINE void post() {
    total_ = across_lanes<Sum, kKeysInWarp, P::kLanes>(total_);
    TW_EACH(j, kVector) mixed_[j] = across_lanes<Sum, kKeysInWarp, P::kLanes>(mixed_[j]);
    if (lane_index() == 0) inbox_.post(0, part() * kSlotsPerPart + kFours, {peak_, total_, 0, 0});
    if (lane_index() >= P::kLanes || !has_elements_) return;
    TW_EACH(four, kVector / 4) {
      const float* values = mixed_ + 4 * four;
      inbox_.post(0, part() * kSlotsPerPart + element_ / 4 + four, {values[0], values[1], values[2], values[3]});
    }
  }

  /// A quad adds up all the parts of four elements.
  TW_INLINE void finish() const {
    constexpr int kOwnParts = kParts / 4;
    static_assert(kParts % 4 == 0 && 4 * kFours <= P::kThreads);
    const int four = least(thread_index() / 4, kFours - 1);
    const auto slot = [](int i, int place) { return (4 * i + lane_in_quad()) * kSlotsPerPart + place; };
    if (thread_index() / kWarp * kWarp >= 4 * kFours) return;
    float highest = -kInfinity;
    TW_EACH(i, kOwnParts) highest = math::maximum(highest, inbox_.take(slot(i, kFours))[0]);
    highest = across_lanes<Max, 4>(highest);
    float total = 0;
    float sums[4] = {};
    TW_EACH(i, kOwnParts) {
      const Vec<float, 4> summary = inbox_.take(slot(i, kFours));
      const Vec<float, 4> values = inbox_.take(slot(i, four));
      const float share = share_of(summary[0], highest);
      total += share * summary[1];
      TW_EACH(j, 4) sums[j] += share * values[j];
    }
    total = across_lanes<Sum, 4>(total);
    Vec<float, 4> result;
    TW_EACH(j, 4) result.set(j, across_lanes<Sum, 4>(sums[j]) * (total == 0 ? 0 : reciprocal_fast(total)));
    if (lane_in_quad() == 0 && thread_index() / 4 < kFours) {
      write(p_.output(batch_, head_, 0) + 4 * four, to_vector<T, 4>(result));
    }
  }

  const P& p_;
  const Inbox<P::kCluster> inbox_{16, 0};
  const int rank_ = static_cast<int>(static_cast<uint32_t>(block_x()) % P::kCluster);
  const Index head_ = block_x() / P::kCluster % p_.heads();
  const Index batch_ = block_x() / P::kCluster / p_.heads();
  const Index key_head_ = head_ / P::kHeadsPerKey;
  const bool has_elements_ = thread_index() % P::kLanes * kVector < P::kSize;
  const int element_ = has_elements_ ? thread_index() % P::kLanes * kVector : 0;
  int64_t position_ = 0;

  typename P::Key keys_[P::kHeld];
  typename P::Value values_[P::kHeld];
  Vec<T, kVector> new_key_{}, new_value_{};
  float bias_[P::kHeld];
  float query_[kVector];
  float peak_ = -kInfinity;
  float total_ = 0;
  float mixed_[kVector] = {};
};

}  // namespace tensorweld
