// The operators of object detectors. The shapes of their results follow from those of their operands.
#pragma once

#include "ops/builder.h"

namespace tensorweld::ops {

/// Boxes that compete in each of R rows.
struct Candidates {
  Value boxes;               ///< `[R, N, 4]`: the lower corner, then the upper one.
  Value scores;              ///< `[R, N]`
  Value eligible = nullptr;  ///< Bool `[R, N]`: whether a box takes part. Null means all.
  Value labels = nullptr;    ///< Integers `[R, N]`: only boxes of one label suppress each other. Null means all do.
  /// Only this many of the best scores take part.
  std::optional<Size> best = std::nullopt;
};
/// `[R, most]`: the boxes whose intersection over union with every better one that is kept is at most `threshold`, best
/// first, and -1 after the last.
Value non_maximum_suppression(Builder& b, const Candidates& candidates, Value threshold, const Size& most);

struct RoiAlign {
  int64_t height, width;
  double spatial_scale;
  /// The samples along each axis of a bin. With 0, they are as many as the bin has pixels, and a call may wait to learn
  /// how many the largest bin has.
  int64_t samples;
  /// Whether a pixel's centre is at a half. If not, a region is also at least a pixel wide.
  bool half_pixel;
};
/// The mean of bilinear samples in each bin of each region: `[K, height, width, C]`. `x` is `[N, H, W, C]`, `regions`
/// is
/// `[K, 4]` (x0, y0, x1, y1), and `images` is `[K]`, the integer index of each one's image.
Value roi_align(Builder& b, Value x, Value regions, Value images, const RoiAlign& options);
/// The same with ONNX's mode "max": the largest of the four weighted neighbours of any sample.
Value roi_align_max(Builder& b, Value x, Value regions, Value images, const RoiAlign& options);

}  // namespace tensorweld::ops
