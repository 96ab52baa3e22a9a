// The mean and variance of a row, from parts that the blocks which wrote the row left behind.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

/// The mean, and the factor by which a normalisation scales the distance from it.
TW_INLINE Vec<float, 2> finish_moments(float mean, float variance, float epsilon, bool centred) {
  return {centred ? mean : 0, math::rsqrt((centred ? variance : variance + mean * mean) + epsilon)};
}

/// Sums of distances from a lane's first value, which keep a one-pass variance right under a large mean.
class RunningMoments {
 public:
  TW_INLINE void add(float value, bool is_first) {
    if (is_first) pivot_ = value;
    const float distance = value - pivot_;
    sum_ += distance;
    squares_ += distance * distance;
  }

  /// The mean and variance over a quad whose lanes each had `count` values.
  TW_INLINE Vec<float, 2> of_quad(int count) const {
    const float share = 1.F / static_cast<float>(count);
    const float offset = sum_ * share;
    const float mean = across_lanes<Sum, 4>(pivot_ + offset) / 4;
    const float distance = pivot_ - mean + offset;
    return {mean, across_lanes<Sum, 4>(squares_ * share - offset * offset + distance * distance) / 4};
  }

 private:
  float pivot_ = 0, sum_ = 0, squares_ = 0;
};

/// The means and variances of a row's `kParts` equal parts, spread over `kLanes` neighbouring lanes.
template <int kParts, int kLanes>
struct MomentParts {
  static constexpr int kWidth = kParts % 2 == 0 ? 2 : 1;
  static constexpr int kLoads = divide_up(kParts, kWidth* kLanes);

  Vec<float, 2 * kWidth> parts[kLoads];

  static TW_INLINE int first_part(int load) { return (load * kLanes + thread_index() % kLanes) * kWidth; }
  static TW_INLINE bool exists(int load) { return (load + 1) * kLanes * kWidth <= kParts || first_part(load) < kParts; }

  static TW_INLINE MomentParts of_row(const float* row, bool valid) {
    MomentParts loaded;
    TW_EACH(i, kLoads) loaded.parts[i] = read<2 * kWidth>(row + 2 * first_part(i), valid && exists(i));
    return loaded;
  }

  TW_INLINE Vec<float, 2> merge(float epsilon, bool centred) const {
    float sum = 0;
    TW_EACH(i, kLoads) TW_EACH(j, kWidth) sum += parts[i][2 * j];
    const float mean = across_lanes<Sum, kLanes>(sum) * (1.F / kParts);
    float spread = 0;
    TW_EACH(i, kLoads) TW_EACH(j, kWidth) {
      const float distance = exists(i) ? parts[i][2 * j] - mean : 0;
      spread += parts[i][2 * j + 1] + distance * distance;
    }
    return finish_moments(mean, across_lanes<Sum, kLanes>(spread) * (1.F / kParts), epsilon, centred);
  }
};

}  // namespace tensorweld
