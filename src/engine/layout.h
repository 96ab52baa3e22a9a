// Between a caller's strided tensor and the dense one that a back end takes.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "tensorweld/engine.h"

namespace tensorweld {

/// Throws UserError where no memory could hold it.
size_t byte_count(DType dtype, std::span<const int64_t> shape);
/// Writes the strides, in elements, of a tensor that is dense in `order`.
void dense_strides(std::span<const int64_t> shape, std::span<const int> order, std::span<int64_t> strides);
bool is_dense(const TensorView& tensor, std::span<const int> order);

/// A strided tensor as equally long runs of bytes, each contiguous both there and in a copy that is dense in `order`.
struct Runs {
  /// Steps are in bytes.
  struct Axis {
    int64_t count, strided_step, dense_step;
  };

  Runs(const TensorView& tensor, std::span<const int> order);

  /// Calls `visit` with the strided and the dense offset of each run.
  template <class Visit>
  void for_each(const Visit& visit, size_t axis = 0, int64_t strided = 0, int64_t dense = 0) const {
    if (axis == axes.size()) return visit(strided, dense);
    const auto [count, strided_step, dense_step] = axes[axis];
    for (int64_t i = 0; i < count; ++i) for_each(visit, axis + 1, strided + i * strided_step, dense + i * dense_step);
  }

  int64_t bytes;
  std::vector<Axis> axes;
};

/// Copy between a tensor in host memory and its dense form there.
void gather(const TensorView& tensor, std::span<const int> order, std::byte* dense);
void scatter(const std::byte* dense, const TensorView& tensor, std::span<const int> order);

struct ReleaseHostMemory {
  void operator()(std::byte* memory) const { operator delete (memory, std::align_val_t{Engine::kAlignment}); }
};
using HostMemory = std::unique_ptr<std::byte, ReleaseHostMemory>;

/// Aligned as engines want it, and not initialised.
HostMemory allocate_host_memory(size_t bytes);

}  // namespace tensorweld
