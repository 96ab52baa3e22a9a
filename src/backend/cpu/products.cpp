#include "backend/cpu/products.h"

#include <algorithm>
#include <array>

#include "backend/cpu/gemm.h"
#include "backend/cpu/rows.h"
#include "base/parallel.h"

namespace tensorweld::cpu {
namespace {

// Fixed, so that results do not depend on the number of threads.
constexpr int64_t kTile = 128;
// How many elements of an unfolded input are written out at once.
constexpr int64_t kPatchBudget = int64_t{1} << 22;
// How many sums of a depthwise convolution stay in the cache from one tap to the next.
constexpr int64_t kDepthwiseBudget = int64_t{1} << 15;

/// Integers of every width are summed in 64 bits, which wrap to the same result.
DType accumulator_type(DType dtype) { return is_float(dtype) ? compute_type(dtype) : DType::UInt64; }

template <class T>
void multiply_add_row(Row row) {
  if (row.stride == decltype(row.stride){1, 1, 1, 0}) {
    // Spelled out so that it is vectorised.
    for (int64_t i = 0; i < row.length; ++i) (&row.at<T>(0, 0))[i] += (&row.at<T>(1, 0))[i] * (&row.at<T>(2, 0))[i];
  } else {
    for (int64_t i = 0; i < row.length; ++i) row.at<T>(0, i) += row.at<T>(1, i) * row.at<T>(2, i);
  }
}

/// Adds the element-wise product of `a` and `b`, which broadcast, to `sums`. All have an accumulator type.
void multiply_add(const Tensor& sums, const Tensor& a, const Tensor& b) {
  const RowKernel kernel = sums.dtype() == DType::Float32   ? multiply_add_row<float>
                           : sums.dtype() == DType::Float64 ? multiply_add_row<double>
                                                            : multiply_add_row<uint64_t>;
  for_each_row({sums, a.broadcast(sums.shape()), b.broadcast(sums.shape())}, kernel);
}

Tensor zero_sums(DType dtype, const Dims& shape) { return scalar(0, accumulator_type(dtype)).broadcast(shape).clone(); }

Tensor integer_gemm(const Tensor& a, const Tensor& b) {
  Tensor sums = zero_sums(a.dtype(), {a.dim(0), b.dim(1)});
  const Tensor wide_a = a.dense(sums.dtype());
  const Tensor wide_b = b.dense(sums.dtype());
  for (int64_t k = 0; k < a.dim(1); ++k) multiply_add(sums, wide_a.slice(1, k, 1), wide_b.slice(0, k, 1));
  return sums;
}

/// result [B, M, N] = a [B, M, K] b [B, K, N], each with any strides.
void batched_matmul(const Tensor& result, const Tensor& a, const Tensor& b) {
  const int64_t row_tiles = (result.dim(1) + kTile - 1) / kTile;
  const int64_t column_tiles = (result.dim(2) + kTile - 1) / kTile;
  const auto tile = [](const Tensor& x, int axis, int64_t index) {
    return x.slice(axis, index * kTile, std::min(kTile, x.dim(axis) - index * kTile));
  };
  const auto multiply = is_float(a.dtype()) ? gemm : integer_gemm;
  parallel_for(result.dim(0) * row_tiles * column_tiles, [&](int64_t task) {
    const int64_t column = task % column_tiles;
    const int64_t row = task / column_tiles % row_tiles;
    const int64_t batch = task / column_tiles / row_tiles;
    const Tensor sums = multiply(tile(a.select(0, batch), 0, row), tile(b.select(0, batch), 1, column));
    tile(tile(result.select(0, batch), 0, row), 1, column).assign(sums);
  });
}

/// Part of a convolution's result, which is dense, and the patches that it is computed from.
struct Band {
  Tensor result, patches;
};

/// Halves the outermost axes until each band has at most `most_pixels`, or one.
void split(const Band& band, int64_t most_pixels, std::vector<Band>& bands) {
  const auto& [result, patches] = band;
  if (result.elements() / result.dim(-1) <= std::max<int64_t>(most_pixels, 1)) {
    bands.push_back(band);
    return;
  }
  int axis = 0;
  while (result.dim(axis) == 1) ++axis;
  const int64_t half = result.dim(axis) / 2;
  const int64_t rest = result.dim(axis) - half;
  split({result.slice(axis, 0, half), patches.slice(axis, 0, half)}, most_pixels, bands);
  split({result.slice(axis, half, rest), patches.slice(axis, half, rest)}, most_pixels, bands);
}

/// `taps` is [window elements, O].
void convolve_depthwise(const Band& band, const Tensor& taps) {
  const int first_window_axis = band.result.rank() - 1;
  const Tensor sums = zero_sums(taps.dtype(), band.result.shape());
  for (int64_t tap = 0; tap < taps.dim(0); ++tap) {
    Tensor pixels = band.patches;
    int64_t rest = tap;
    for (int axis = pixels.rank() - 2; axis >= first_window_axis; --axis) {
      pixels = pixels.select(axis, rest % band.patches.dim(axis));
      rest /= band.patches.dim(axis);
    }
    multiply_add(sums, pixels.cast(taps.dtype()), taps.select(0, tap));
  }
  band.result.assign(sums);
}

/// `filter` is [groups, window elements * C / groups, O / groups].
void convolve_by_matmul(const Band& band, const Tensor& filter, int64_t window_elements) {
  const int64_t groups = filter.dim(0);
  const int64_t pixels = band.result.elements() / band.result.dim(-1);
  const Tensor rows = band.patches.reshape({pixels, window_elements, groups, band.patches.dim(-1) / groups})
                          .transpose(std::array{2, 0, 1, 3})
                          .reshape({groups, pixels, filter.dim(1)});
  batched_matmul(band.result.reshape({pixels, groups, filter.dim(2)}).transpose(std::array{1, 0, 2}), rows, filter);
}

}  // namespace

void matmul(const Tensor& result, const Tensor& a, const Tensor& b) {
  const int64_t depth = b.dim(-2);
  const int64_t columns = b.dim(-1);
  // A shared `b` lets all of a's rows form one matrix.
  const int64_t batch = product(std::span(b.shape()).first(b.rank() - 2));
  const int64_t rows = product(std::span(a.shape()).subspan(b.rank() - 2, a.rank() - b.rank() + 1));
  batched_matmul(result.reshape({batch, rows, columns}), a.reshape({batch, rows, depth}),
                 b.reshape({batch, depth, columns}));
}

void convolve(const Tensor& result, const Tensor& patches, const Tensor& filter, int64_t groups) {
  if (result.elements() == 0) return;
  const int64_t outputs = filter.dim(0);
  const int64_t window_elements = product(std::span(filter.shape()).subspan(1, filter.rank() - 2));
  std::vector<Band> bands;
  if (filter.dim(-1) == 1 && outputs == groups) {
    const Tensor taps =
        filter.reshape({outputs, window_elements}).transpose(std::array{1, 0}).dense(accumulator_type(filter.dtype()));
    split({result, patches}, kDepthwiseBudget / outputs, bands);
    parallel_for(std::ssize(bands), [&](int64_t i) { convolve_depthwise(bands[i], taps); });
  } else {
    const Tensor matrices =
        filter.reshape({groups, outputs / groups, window_elements * filter.dim(-1)}).transpose(std::array{0, 2, 1});
    split({result, patches}, kPatchBudget / std::max<int64_t>(window_elements * patches.dim(-1), 1), bands);
    for (const Band& band : bands) convolve_by_matmul(band, matrices, window_elements);
  }
}

}  // namespace tensorweld::cpu
