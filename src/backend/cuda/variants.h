// Where sizes vary widely, no one tiling suits them all. The call plan then holds the steps of several variants, one
// after another, and the grids of all but one variant are empty.
#pragma once

#include "backend/cuda/fusion.h"

namespace tensorweld::cuda {

struct Variant {
  /// 1 for the sizes that it serves, and otherwise 0.
  Size serves = 1;
  /// The sizes that it is tuned for, where they are not the example's.
  Bindings sizes;
};

/// 1 where `above < size <= most`, and otherwise 0.
Size is_within(const Size& size, int64_t above, int64_t most);

/// Variants that together cover all sizes, for the largest first.
std::vector<Variant> variants_of(const Fusion& fusion);

/// The value of `size` that a variant is tuned for.
int64_t typical(Size size, const Bindings& sizes);

}  // namespace tensorweld::cuda
