// When one box suppresses another. The host compiler and NVRTC both compile this file.
#pragma once

#include "ir/scalar_types.h"

namespace tensorweld {

struct Box {
  float x0, y0, x1, y1;

  TW_INLINE float area() const { return (x1 - x0) * (y1 - y0); }
};

/// Whether the intersection over union is above `threshold`.
TW_INLINE bool overlaps(const Box& a, const Box& b, float threshold) {
  const float width = (a.x1 < b.x1 ? a.x1 : b.x1) - (a.x0 > b.x0 ? a.x0 : b.x0);
  const float height = (a.y1 < b.y1 ? a.y1 : b.y1) - (a.y0 > b.y0 ? a.y0 : b.y0);
  const float shared = width > 0 && height > 0 ? width * height : 0;
  // Most pairs are apart, and need no division.
  if (shared == 0 && threshold >= 0) return false;
  return shared / (a.area() + b.area() - shared) > threshold;
}

}  // namespace tensorweld
