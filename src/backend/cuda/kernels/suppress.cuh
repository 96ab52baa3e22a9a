// Non-maximum suppression. A block takes a row, a batch of its boxes at a time: all threads compare them with the boxes
// kept so far and with one another, and then one warp decides which of them stay.
//
// P gives length(), most(), output(), room for most() kept_boxes() and kept_labels() in each row, and the accessors
// Boxes (row, position, 0), Labels (row, position) and Threshold (0).
#pragma once

#include "backend/cuda/kernels/vector.cuh"
#include "ir/scalar_boxes.h"

namespace tensorweld {

template <class P>
class Suppressor {
 public:
  using Index = typename P::Index;
  using Corners = Vec<float, 4>;

  TW_INLINE explicit Suppressor(const P& p)
      : p_(p),
        shared_(*reinterpret_cast<Shared*>(shared_memory())),
        row_(block_x()),
        kept_boxes_(reinterpret_cast<Corners*>(p.kept_boxes()) + row_ * p.most()),
        kept_labels_(p.kept_labels() + row_ * p.most()),
        output_(p.output() + row_ * p.most()) {}

  TW_INLINE void run() const {
    follow_previous_kernel(p_);
    const float threshold = get<typename P::Threshold>(0)[0];
    const Index end = end_of_candidates();
    Index kept = 0;
    for (Index first = 0; first < end && kept < p_.most(); first += kBatch) {
      if (thread_index() < kBatch) {
        const Index position = least<Index>(first + thread_index(), end - 1);
        shared_.boxes[thread_index()] = get<typename P::Boxes>(row_, position, 0);
        const int label = get<typename P::Labels>(row_, position)[0];
        shared_.labels[thread_index()] = first + thread_index() < end ? label : -1;
      }
      sync_block();
      compare(kept, threshold);
      sync_block();
      if (thread_index() < kWarp) decide(first, kept);
      sync_block();
      kept = static_cast<Index>(shared_.kept);
    }
    for (Index place = kept + thread_index(); place < p_.most(); place += P::kThreads) output_[place] = -1;
  }

 private:
  static constexpr int kWarps = P::kThreads / kWarp;
  static constexpr int kWords = 4;
  static constexpr int kBatch = kWords * kWarp;
  static constexpr int kPerWarp = kBatch / kWarps;

  struct Shared {
    Corners boxes[kBatch];
    int labels[kBatch];
    uint32_t rivals[kWords][kBatch];  ///< A bit for each earlier box of the batch that would suppress it.
    bool survives[kBatch];            ///< The boxes that were kept before the batch.
    int64_t ends[kWarps];
    int64_t kept;
  };
  static_assert(sizeof(Shared) <= P::kSharedBytes);

  template <class Accessor, class... Coordinates>
  TW_INLINE auto get(Coordinates... at) const {
    Accessor accessor;
    accessor.prepare(p_, at...);
    accessor.fetch(p_);
    return accessor.finish(p_);
  }

  static TW_INLINE Box box_of(const Corners& corners) { return {corners[0], corners[1], corners[2], corners[3]}; }

  /// Most boxes of a detector score too low to take part, and those come last.
  TW_INLINE Index end_of_candidates() const {
    Index end = 0;
    _Pragma("unroll 4") for (Index position = thread_index(); position < p_.length(); position += P::kThreads) {
      if (get<typename P::Labels>(row_, position)[0] >= 0) end = position + 1;
    }
    end = across_lanes<Max, kWarp>(end);
    if (lane_index() == 0) shared_.ends[thread_index() / kWarp] = end;
    sync_block();
    return across_lanes<Max, kWarp>(static_cast<Index>(shared_.ends[lane_index() % kWarps]));
  }

  /// A warp has a few boxes of the batch, and its lanes have the others that they are compared with.
  TW_INLINE void compare(Index kept, float threshold) const {
    const int first = thread_index() / kWarp * kPerWarp;
    Box boxes[kPerWarp];
    int labels[kPerWarp];
    bool is_suppressed[kPerWarp];
    TW_EACH(i, kPerWarp) {
      boxes[i] = box_of(shared_.boxes[first + i]);
      labels[i] = shared_.labels[first + i];
      is_suppressed[i] = labels[i] < 0;
    }
    for (Index other = lane_index(); other < kept; other += kWarp) {
      const Box box = box_of(kept_boxes_[other]);
      const int label = kept_labels_[other];
      TW_EACH(i, kPerWarp) is_suppressed[i] |= label == labels[i] && overlaps(box, boxes[i], threshold);
    }
    TW_EACH(i, kPerWarp) {
      const bool survives = !any_in_warp(is_suppressed[i]);
      if (lane_index() == 0) shared_.survives[first + i] = survives;
    }
    TW_EACH(word, kWords) {
      const int other = word * kWarp + lane_index();
      const Box box = box_of(shared_.boxes[other]);
      const int label = shared_.labels[other];
      TW_EACH(i, kPerWarp) {
        const uint32_t rivals =
            lanes_where(other < first + i && label == labels[i] && overlaps(box, boxes[i], threshold));
        if (lane_index() == 0) shared_.rivals[word][first + i] = rivals;
      }
    }
  }

  TW_INLINE void decide(Index first, Index kept) const {
    uint32_t chosen[kWords];
    TW_EACH(word, kWords) {
      const int own = word * kWarp + lane_index();
      bool survives = shared_.survives[own];
      TW_EACH(earlier, word) survives = survives && (shared_.rivals[earlier][own] & chosen[earlier]) == 0;
      // A box depends only on earlier ones, so each round settles at least one more, and mostly all.
      const uint32_t rivals = shared_.rivals[word][own];
      uint32_t before = 0;
      chosen[word] = lanes_where(survives);
      while (chosen[word] != before) {
        before = chosen[word];
        chosen[word] = lanes_where(survives && (rivals & before) == 0);
      }
      const Index place = kept + count_bits(chosen[word] & ((1U << lane_index()) - 1));
      if ((chosen[word] >> lane_index() & 1) != 0 && place < p_.most()) {
        kept_boxes_[place] = shared_.boxes[own];
        kept_labels_[place] = shared_.labels[own];
        output_[place] = first + own;
      }
      kept += count_bits(chosen[word]);
    }
    if (lane_index() == 0) shared_.kept = kept;
  }

  const P& p_;
  Shared& shared_;
  Index row_;
  Corners* kept_boxes_;
  int* kept_labels_;
  int64_t* output_;
};

}  // namespace tensorweld
