#include "backend/cpu/movement.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "backend/cpu/elementwise.h"
#include "backend/cpu/reduce.h"
#include "base/error.h"

namespace tensorweld::cpu {
namespace {

/// Narrows `source` and `target` to the elements that meet when source `i` lands at `before + spacing * i`.
void overlap(Tensor& target, Tensor& source, int axis, int64_t before, int64_t spacing) {
  const auto landing_below = [&](int64_t place) {
    return std::clamp<int64_t>((place - before + spacing - 1) / spacing, 0, source.dim(axis));
  };
  const int64_t first = landing_below(0);
  const int64_t count = landing_below(target.dim(axis)) - first;
  target = target.slice(axis, before + spacing * first, count, spacing);
  source = source.slice(axis, first, count);
}

/// A dense tensor seen as [outer, the indexed axes, inner], and the positions chosen along the middle.
struct Selection {
  int64_t outer, middle, inner;
  Dims positions;

  /// Calls `visit` with the element offsets of each run of `inner` elements: in the tensor, and among the selected.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    if (inner == 0) return;
    int64_t selected = 0;
    for (int64_t i = 0; i < outer; ++i) {
      for (const int64_t position : positions) visit((i * middle + position) * inner, selected++ * inner);
    }
  }
};

Selection select(const Tensor& x, int axis, std::span<const Tensor> indices, OutOfRange out_of_range,
                 std::string_view layer) {
  const std::span shape(x.shape());
  Selection selection{product(shape.first(axis)), product(shape.subspan(axis, indices.size())),
                      product(shape.subspan(axis + indices.size())), Dims(indices[0].elements())};
  for (const Tensor& index_tensor : indices) {
    const int64_t size = x.dim(axis++);
    const Tensor wide = index_tensor.dense(DType::Int64);
    for (size_t i = 0; i < selection.positions.size(); ++i) {
      int64_t index = wide.data<int64_t>()[i];
      if (index < 0 && index_tensor.dtype() == DType::UInt64) index = std::numeric_limits<int64_t>::max();
      if (size == 0 || (out_of_range == OutOfRange::Error && (index < 0 || index >= size))) {
        throw UserError("index out of range in layer '{}': expected 0 <= index < {}, got {}", layer, size, index);
      }
      selection.positions[i] = selection.positions[i] * size + std::clamp<int64_t>(index, 0, size - 1);
    }
  }
  return selection;
}

}  // namespace

Tensor concat(std::span<const Tensor> parts, int axis, const Dims& shape) {
  Tensor result(parts[0].dtype(), shape);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    result.slice(axis, start, part.dim(axis)).assign(part);
    start += part.dim(axis);
  }
  return result;
}

Tensor pad(const Tensor& x, const Tensor& fill, int axis, int64_t before, int64_t spacing, const Dims& shape) {
  Tensor result = fill.broadcast(shape).clone();
  Tensor target = result;
  Tensor source = x;
  overlap(target, source, axis, before, spacing);
  target.assign(source);
  return result;
}

Tensor unfold(const Tensor& x, const Tensor& fill, const Window& window, const Dims& pad_before,
              const Dims& positions) {
  const int spatial = x.rank() - 2;
  Dims reach = x.shape();
  bool needs_padding = false;
  for (int i = 0; i < spatial; ++i) {
    const int64_t last = (positions[i] - 1) * window.stride[i] + (window.size[i] - 1) * window.dilation[i];
    reach[i + 1] = std::max<int64_t>(last + 1, 0);
    needs_padding = needs_padding || pad_before[i] != 0 || reach[i + 1] > x.dim(i + 1);
  }
  Tensor padded = x;
  if (needs_padding) {
    padded = fill.broadcast(reach).clone(x.dtype());
    Tensor target = padded;
    Tensor source = x;
    for (int i = 0; i < spatial; ++i) overlap(target, source, i + 1, pad_before[i], 1);
    target.assign(source);
  }

  Dims shape(2 * spatial + 2, x.dim(0));
  Dims strides(shape.size(), padded.strides()[0]);
  for (int i = 0; i < spatial; ++i) {
    shape[1 + i] = positions[i];
    strides[1 + i] = padded.strides()[1 + i] * window.stride[i];
    shape[1 + spatial + i] = window.size[i];
    strides[1 + spatial + i] = padded.strides()[1 + i] * window.dilation[i];
  }
  shape.back() = x.dim(-1);
  strides.back() = padded.strides().back();
  return padded.restride(std::move(shape), std::move(strides));
}

Tensor gather(const op::Gather& op, const Tensor& x, std::span<const Tensor> indices, const Dims& shape,
              std::string_view layer) {
  const Selection selection = select(x, op.axis, indices, op.out_of_range, layer);
  const Tensor source = x.dense();
  Tensor result(x.dtype(), shape);
  const int bytes = byte_size(x.dtype());
  selection.for_each_run([&](int64_t from, int64_t to) {
    std::memcpy(result.data() + to * bytes, source.data() + from * bytes, selection.inner * bytes);
  });
  return result;
}

Tensor scatter(const op::Scatter& op, const Tensor& x, const Tensor& updates, std::span<const Tensor> indices,
               std::string_view layer) {
  const Selection selection = select(x, op.axis, indices, op.out_of_range, layer);
  const DType dtype = op.combine ? compute_type(x.dtype()) : x.dtype();
  const Tensor result = x.clone(dtype);
  const Tensor source = updates.dense(dtype);
  const RowKernel kernel =
      op.combine ? function_kernel(function_of(*op.combine), dtype) : conversion_kernel(dtype, dtype);
  const int bytes = byte_size(dtype);
  selection.for_each_run([&](int64_t to, int64_t from) {
    std::byte* target = result.data() + to * bytes;
    kernel({selection.inner, {target, source.data() + from * bytes, target}, {1, 1, 1}});
  });
  return result.cast(x.dtype());
}

}  // namespace tensorweld::cpu
