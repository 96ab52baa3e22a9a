#include "backend/cpu/ordered.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/elementwise.h"
#include "backend/cpu/reduce.h"
#include "base/error.h"
#include "base/parallel.h"
#include "ir/scalar_boxes.h"

namespace tensorweld::cpu {
namespace {

/// Scans in place, by a tree, so that the error of a sum grows with the logarithm of the length.
void scan_in_place(const Tensor& x, int axis, RowKernel combine) {
  const int64_t length = x.dim(axis);
  if (length < 2) return;
  const Tensor odd = x.slice(axis, 1, length / 2, 2);
  for_each_row({odd, x.slice(axis, 0, length / 2, 2), odd}, combine);
  scan_in_place(odd, axis, combine);
  const Tensor even = x.slice(axis, 2, (length - 1) / 2, 2);
  if (length > 2) for_each_row({even, x.slice(axis, 1, (length - 1) / 2, 2), even}, combine);
}

/// The order of the transpose that swaps `axis` with the last one.
std::vector<int> swap_with_last(int axis, int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order.back());
  return order;
}

template <class T>
void sort_rows(const Tensor& rows, bool descending, const Tensor& result) {
  const int64_t length = rows.dim(-1);
  const int64_t count = result.dim(-1);
  parallel_for(result.elements() / count, [&](int64_t row) {
    const T* values = rows.data<T>() + row * length;
    const auto is_below = [](T a, T b) { return a < b || (std::not_equal_to{}(b, b) && std::equal_to{}(a, a)); };
    std::vector<int64_t> order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return descending ? is_below(values[b], values[a]) : is_below(values[a], values[b]);
    });
    std::copy_n(order.begin(), count, result.data<int64_t>() + row * count);
  });
}

}  // namespace

Tensor scan(Reduction reduction, const Tensor& x, int axis) {
  if (x.elements() == 0) return x;
  const Tensor wide = x.clone(compute_type(x.dtype()));
  scan_in_place(wide, axis, function_kernel(function_of(reduction), wide.dtype()));
  return wide.cast(x.dtype());
}

Tensor sort(const Tensor& x, int axis, bool descending, int64_t count) {
  if (count > x.dim(axis)) throw UserError("expected to take at most {} sorted elements, got {}", x.dim(axis), count);
  const std::vector<int> order = swap_with_last(axis, x.rank());
  const Tensor rows = x.transpose(order);
  Dims shape = rows.shape();
  shape.back() = count;
  const Tensor result(DType::Int64, shape);
  if (result.elements() == 0) return result.transpose(order);
  if (x.dtype() == DType::Int64) {
    sort_rows<int64_t>(rows.dense(), descending, result);
  } else if (x.dtype() == DType::UInt64) {
    sort_rows<uint64_t>(rows.dense(), descending, result);
  } else {
    sort_rows<double>(rows.dense(DType::Float64), descending, result);
  }
  return result.transpose(order);
}

Tensor suppress(const Tensor& boxes, const Tensor& labels, float threshold, int64_t most) {
  const Tensor dense_boxes = boxes.dense();
  const Tensor dense_labels = labels.dense();
  const int64_t length = boxes.dim(1);
  Tensor result(DType::Int64, {boxes.dim(0), most});
  parallel_for(boxes.dim(0), [&](int64_t row) {
    const Box* box = dense_boxes.data<Box>() + row * length;
    const int32_t* label = dense_labels.data<int32_t>() + row * length;
    int64_t* kept = result.data<int64_t>() + row * most;
    int64_t count = 0;
    for (int64_t i = 0; i < length && count < most; ++i) {
      const auto suppresses = [&](int64_t j) { return label[j] == label[i] && overlaps(box[j], box[i], threshold); };
      if (label[i] >= 0 && std::none_of(kept, kept + count, suppresses)) kept[count++] = i;
    }
    std::fill(kept + count, kept + most, -1);
  });
  return result;
}

}  // namespace tensorweld::cpu
