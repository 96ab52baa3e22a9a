// What the kernels of Scan and Sort share: a tensor seen as lines along one axis. See kernels/scan.cuh.
#pragma once

#include "backend/cuda/kernel_writer.h"

namespace tensorweld::cuda {

constexpr int kLineThreads = 256;

struct Lines {
  Size rows, length;
  Size stride = 1;  ///< Between the elements of a line.

  static Lines along(const Shape& shape, int axis);
  /// `blocks`, or none where the lines are empty.
  Size unless_empty(const Size& blocks) const { return blocks * min(length, 1); }
  /// Adds rows(), length() and stride().
  void describe(KernelWriter& kernel, Problem& problem) const;
};

/// The accessor Input, which gives vectors of `dtype` from x's lines along `axis`.
std::string line_reader(KernelWriter& kernel, Value x, int axis, DType dtype, int width = 1);

/// Adds a member function that gives a pointer.
void add_pointer(KernelWriter& kernel, Problem& problem, std::string_view name, Buffer buffer, DType dtype);

/// The least power of two that is at least `count`, kept within `least` and `most`.
int power_of_two_within(int64_t count, int64_t least, int64_t most);

/// A temporary of 64-bit words, which a new step fills with zeros.
Buffer cleared_words(PlanBuilder& plan, const Group& group, const Size& words);
/// Replaces the contiguous lines of uint32 in `counts` by their running sums.
void add_running_counts(PlanBuilder& plan, const Group& group, const Lines& lines, Buffer counts, const Size& serves);

void add_scan(PlanBuilder& plan, const Group& group);
void add_sort(PlanBuilder& plan, const Group& group);

}  // namespace tensorweld::cuda
