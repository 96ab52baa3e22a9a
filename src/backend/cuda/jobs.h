// What element-wise and reducing jobs share.
#pragma once

#include "backend/cuda/kernel_writer.h"

namespace tensorweld::cuda {

constexpr int kJobThreads = 128;
/// Loads that fill more registers than this are not held all at once.
constexpr int kMostLoadedRegisters = 96;

struct WrittenJob {
  std::string statements;  // On `block`, the job's own block index.
  Size blocks;
  int shared_bytes = 0;
};

/// What a thread takes at a time: vectors of `width` elements, for `pixels` neighbouring places of a window. Those
/// share most of their loads.
struct Portion {
  int width, pixels = 1;
};

/// The group's first Unfold, or null.
Value window_of(const Group& group);
/// For a group that computes a `shape` of `dtype` whose last axis is `vectors_along`, after which come only ones.
Portion portion_for(const PlanBuilder& plan, const Group& group, DType dtype, const Shape& shape,
                    const Size& vectors_along);

int reduction_threads(const PlanBuilder& plan, const Group& group);
WrittenJob write_reduction(KernelWriter& kernel, const Group& group);

}  // namespace tensorweld::cuda
