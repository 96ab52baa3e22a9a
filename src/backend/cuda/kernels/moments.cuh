// The mean and variance of a row, from parts that the blocks which wrote the row left behind.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace tensorweld {

/// The mean, and the factor by which a normalisation scales the distance from it.
TW_INLINE Vec<float, 2> finish_moments(float mean, float variance, float epsilon, bool centred) {
  return {centred ? mean : 0, math::rsqrt((centred ? variance : variance + mean * mean) + epsilon)};
}

/// The mean and variance of the values that a quad holds. Two passes keep the variance right under a large mean.
template <int kCount>
TW_INLINE Vec<float, 2> moments_of_quad(const float (&values)[kCount]) {
  constexpr float kShare = 1.F / (4 * kCount);
  float sums[2] = {};
  TW_EACH(i, kCount) sums[i % 2] += values[i];
  const float mean = across_lanes<Sum, 4>(sums[0] + sums[1]) * kShare;
  float squares[2] = {};
  TW_EACH(i, kCount) squares[i % 2] += (values[i] - mean) * (values[i] - mean);
  return {mean, across_lanes<Sum, 4>(squares[0] + squares[1]) * kShare};
}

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
