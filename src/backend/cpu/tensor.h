#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ir/dtype.h"

namespace tensorweld::cpu {

using Dims = std::vector<int64_t>;

/// A strided window on host memory. Copies and views share that memory.
class Tensor {
 public:
  Tensor() = default;
  /// Dense and uninitialised.
  Tensor(DType dtype, Dims shape);
  /// Dense values that stay the caller's, and must outlive the tensor and its views.
  static Tensor borrow(DType dtype, Dims shape, const void* data);

  /// A copy of dense values, in the same memory as any other that still exists of the same `stamp`.
  static Tensor shared_copy(const Tensor& values, uint64_t stamp);

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  /// In elements.
  const Dims& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// A negative axis counts from the end.
  int64_t dim(int axis) const { return shape_[axis < 0 ? axis + rank() : axis]; }
  int64_t elements() const;
  bool is_dense() const;
  bool is_borrowed() const { return !storage_; }
  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  /// The values in row-major order.
  std::vector<std::byte> bytes() const;

  // Views

  Tensor restride(Dims shape, Dims strides) const;
  Tensor transpose(std::span<const int> order) const;
  Tensor broadcast(const Dims& shape) const;
  /// Undoes broadcasting: stretched axes have size 1.
  Tensor distinct() const;
  Tensor slice(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  /// One position along `axis`, which is dropped.
  Tensor select(int axis, int64_t index) const;

  // Views where possible, else copies

  Tensor reshape(Dims shape) const;
  Tensor cast(DType dtype) const;
  Tensor dense() const { return dense(dtype_); }
  Tensor dense(DType dtype) const { return dtype == dtype_ && is_dense() ? *this : clone(dtype); }

  /// A dense copy.
  Tensor clone(DType dtype) const;
  Tensor clone() const { return clone(dtype_); }
  /// Overwrites the values with those of `source`, which are broadcast and converted.
  void assign(const Tensor& source) const;

 private:
  DType dtype_ = DType::Float32;
  Dims shape_, strides_;
  std::byte* data_ = nullptr;
  std::shared_ptr<std::byte[]> storage_;
};

int64_t product(std::span<const int64_t> dims);

/// A tensor of rank 0.
Tensor scalar(double value, DType dtype);

}  // namespace tensorweld::cpu
