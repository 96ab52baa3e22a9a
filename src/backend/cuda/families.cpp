#include "backend/cuda/families.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/cuda/candidates.h"
#include "backend/cuda/indexing.h"
#include "backend/cuda/quantized.h"

namespace tensorweld::cuda {
namespace {

/// More rows than this go to the tensor cores, whose smallest tile then wastes less than the plain arithmetic costs.
constexpr int64_t kMostMatvecRows = 2;
constexpr int64_t kMostMatvecRowsWithoutTensorCores = 8;

/// Smaller products of float32 gain nothing on the tensor cores.
constexpr int64_t kLeastFloat32Products = int64_t{1} << 22;

/// Up to this depth, memory is the limit either way, and plain sums are much closer than the tensor cores' 22 bits.
constexpr int64_t kShallowFloat32 = 32;

bool has_tensor_cores(DType dtype, const Target& target) {
  return (dtype == DType::Float16 && target.capability >= 75) || (dtype == DType::BFloat16 && target.capability >= 80);
}

bool fits(const Size& size, int64_t multiple, int64_t most) {
  return size.is_constant() && size.value() > 0 && size.value() % multiple == 0 && size.value() <= most;
}

}  // namespace

MatmulShape::MatmulShape(const Node& matmul) : depth(matmul.inputs[0]->dim(-1)), columns(matmul.dim(-1)) {
  const Size leading = element_count(std::span(matmul.shape).first(matmul.rank() - 2));
  const bool shared = matmul.inputs[1]->rank() == 2;
  batch = shared ? 1 : leading;
  rows = shared ? leading * matmul.dim(-2) : matmul.dim(-2);
}

std::optional<MergedColumns> merged_columns(Value weights) {
  Value merged = without_reshapes(weights);
  if (weights->rank() != 2 || merged->op != Op(op::Concat{merged->rank() - 1}) || merged->dim(0) != weights->dim(0)) {
    return std::nullopt;
  }
  const bool alternate = merged->rank() == 3 && merged->inputs.size() == 2 && merged->dim(2) == 2;
  return alternate || merged->rank() == 2 ? std::optional(MergedColumns{merged->inputs, alternate}) : std::nullopt;
}

bool has_lines_in_input(const Node& matmul) {
  Value weights = matmul.inputs[1];
  if (weights->rank() != 2 || !without_views(weights)->is<op::Input>()) return false;
  const int vector = 16 / byte_size(weights->dtype);
  const auto view = strided_view(weights, weights->shape, [](Value x) { return x->is<op::Input>(); });
  return view && view->strides == Shape{1, weights->dim(0)} && weights->dim(0).is_multiple_of(vector) &&
         view->offset.is_constant() && view->offset.is_multiple_of(vector);
}

bool gains_from_tensor_cores(const Node& matmul, const Target& target) {
  const DType dtype = matmul.inputs[0]->dtype;
  if (dtype == DType::Int8) return matmul.dtype == DType::Int32 && target.capability >= 80;
  if (dtype == DType::Float8) return target.capability >= 89;
  if (dtype != DType::Float32) return has_tensor_cores(dtype, target);
  // Float32 accuracy takes two products. Only a data centre's GPU makes those sooner than one without tensor cores.
  const bool is_quick = allows_tf32(matmul)
                            ? target.capability >= 80
                            : target.capability == 80 || target.capability / 10 == 9 || target.capability / 10 == 10;
  const MatmulShape shape(matmul);
  return is_quick && shape.typical_products() >= kLeastFloat32Products &&
         (allows_tf32(matmul) || shape.depth.max() > kShallowFloat32);
}

Family matmul_family(const Node& matmul, const Target& target) {
  const MatmulShape shape(matmul);
  const DType dtype = matmul.inputs[0]->dtype;
  if (matmul.stage != Stage::Call || !shape.depth.is_constant() || !shape.columns.is_constant()) {
    return Family::PlainMatmul;
  }
  if (reads_quantized_weights(matmul, target)) return Family::Matvec;
  const bool tensor_cores = has_tensor_cores(dtype, target);
  if (compute_type(dtype) == DType::Float32 && dtype != DType::Float8 && shape.batch == 1 &&
      fits(shape.rows, 1, tensor_cores ? kMostMatvecRows : kMostMatvecRowsWithoutTensorCores) &&
      (matmul.inputs[1]->stage != Stage::Call || has_lines_in_input(matmul))) {
    return Family::Matvec;
  }
  return gains_from_tensor_cores(matmul, target) ? Family::Matmul : Family::PlainMatmul;
}

int plain_attention_shared_bytes(const Node& attention, int queries) {
  const int64_t key_stride = (attention.inputs[1]->dim(3).value() / 4 | 1) * 4;
  const auto value_stride =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(attention.dim(3).value(), 32)));
  return static_cast<int>(4 * ((queries + 64) * key_stride + 64 * (value_stride + queries)));
}

std::optional<Family> attention_family(const Node& attention, const Target& target) {
  Value keys = attention.inputs[1];
  const op::Attention& options = *attention.as<op::Attention>();
  const std::optional<Size> heads_per_key = exact_div(attention.dim(1), keys->dim(1));
  if (attention.stage != Stage::Call || !heads_per_key || !heads_per_key->is_constant() || keys->dim(2).max() < 1) {
    return std::nullopt;
  }
  const int vector = 16 / byte_size(attention.dtype);
  if (attention.dim(2) == 1 && !options.causal && compute_type(attention.dtype) == DType::Float32 &&
      keys->dim(3) == attention.dim(3) && fits(keys->dim(3), vector, int64_t{32} * vector)) {
    return Family::DecodeAttention;
  }
  if (has_tensor_cores(attention.dtype, target) && options.scale > 0 && fits(keys->dim(3), 8, 2 * kWidestValues) &&
      fits(attention.dim(3), 8, kWidestValues)) {
    // 64 queries, and two stages of the fewest keys and values, must fit in shared memory.
    const int64_t key_panels = divide_up(keys->dim(3).value(), 64);
    const int64_t value_panels = divide_up(attention.dim(3).value(), 64);
    const int64_t lines = 64 * key_panels + 2 * kFewestKeys * (key_panels + value_panels);
    if (128 * lines + 512 <= target.shared_bytes_per_block) return Family::Attention;
  }
  if (compute_type(attention.dtype) == DType::Float32 && fits(keys->dim(3), 4, 128) && fits(attention.dim(3), 4, 128) &&
      plain_attention_shared_bytes(attention, 16) <= target.shared_bytes_per_block) {
    return Family::PlainAttention;
  }
  return std::nullopt;
}

Size reduced_extent(const Node& reduce) {
  Size extent = 1;
  for (const int axis : reduce.as<op::Reduce>()->axes) extent *= reduce.inputs[0]->dim(axis);
  return extent;
}

bool is_unrolled(const Node& reduce) {
  const Size extent = reduced_extent(reduce);
  if (!extent.is_constant() || (extent != 1 && window_behind(reduce.inputs[0]) != nullptr)) return false;
  // A thread walks a window alone only if there are enough windows to occupy the GPU, and neighbours read neighbours.
  const bool keeps_last_axis = reduce.as<op::Reduce>()->axes.back() != reduce.rank() - 1;
  return extent.value() <= (keeps_last_axis && reduce.elements().typical() >= 4096 ? kLongestUnrolled
                            : keeps_last_axis                                      ? 16
                                                                                   : 1);
}

Value window_behind(Value x, int depth) {
  if (depth == 0 || x->stage != Stage::Call) return nullptr;
  if (x->is<op::Reduce>()) {
    for (Value node : {x, x->inputs[0]}) {
      for (Value input : node->inputs) {
        if (without_reshapes(input)->is<op::Unfold>()) return without_reshapes(input);
      }
    }
  } else if (x->is_elementwise() || x->is<op::Reshape, op::Concat>()) {
    for (Value input : x->inputs) {
      if (Value unfold = window_behind(input, depth - 1)) return unfold;
    }
  }
  return nullptr;
}

int vector_width(const Size& count, int widest) {
  return static_cast<int>(std::gcd<int64_t>(count.known_factor(), widest));
}

}  // namespace tensorweld::cuda
