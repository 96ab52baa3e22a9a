// The only file that includes Eigen, which is slow to compile.
#include "backend/cpu/gemm.h"

#include <Eigen/Core>
#include <array>

namespace tensorweld::cpu {
namespace {

template <class T>
using Matrix = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, 0, Eigen::OuterStride<>>;

/// `x` in its compute type, with each row in one piece.
Tensor with_whole_rows(const Tensor& x) {
  const bool usable = x.dtype() == compute_type(x.dtype()) && x.strides()[1] == 1 && x.strides()[0] >= x.dim(1);
  return usable ? x : x.clone(compute_type(x.dtype()));
}

template <class T>
Matrix<T> as_matrix(const Tensor& x) {
  return {x.data<T>(), x.dim(0), x.dim(1), Eigen::OuterStride<>(x.strides()[0])};
}

template <class T>
void multiply(const Tensor& result, const Tensor& a, const Tensor& b, bool b_is_transposed) {
  if (b_is_transposed) {
    as_matrix<T>(result).noalias() = as_matrix<T>(a) * as_matrix<T>(b).transpose();
  } else {
    as_matrix<T>(result).noalias() = as_matrix<T>(a) * as_matrix<T>(b);
  }
}

}  // namespace

Tensor gemm(const Tensor& a, const Tensor& b) {
  Tensor result(compute_type(a.dtype()), {a.dim(0), b.dim(1)});
  // Eigen would add up a lone column one term at a time, which is slower and rounds more.
  const bool b_is_transposed = b.strides()[0] == 1 || b.dim(1) == 1;
  const auto typed = result.dtype() == DType::Float32 ? multiply<float> : multiply<double>;
  typed(result, with_whole_rows(a), with_whole_rows(b_is_transposed ? b.transpose(std::array{1, 0}) : b),
        b_is_transposed);
  return result;
}

}  // namespace tensorweld::cpu
