#include "engine/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "ir/dtype.h"

namespace tensorweld {
namespace {

int64_t stride_of(const TensorView& tensor, size_t axis) {
  if (!tensor.strides.empty()) return tensor.strides[axis];
  int64_t stride = 1;
  for (const int64_t size : tensor.shape.subspan(axis + 1)) stride *= size;
  return stride;
}

}  // namespace

size_t byte_count(DType dtype, std::span<const int64_t> shape) {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  constexpr double kMostBytes = 0x1p60;
  int64_t bytes = byte_size(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || static_cast<double>(bytes) * static_cast<double>(size) > kMostBytes) {
      throw UserError("no memory holds a tensor of the shape [{}]", fmt::join(shape, ", "));
    }
    bytes *= size;
  }
  return bytes;
}

void dense_strides(std::span<const int64_t> shape, std::span<const int> order, std::span<int64_t> strides) {
  int64_t step = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = step;
    step *= std::max<int64_t>(shape[*axis], 1);
  }
}

bool is_dense(const TensorView& tensor, std::span<const int> order) {
  if (tensor.strides.empty() && std::ranges::is_sorted(order)) return true;
  int64_t step = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (tensor.shape[*axis] != 1 && stride_of(tensor, *axis) != step) return false;
    step *= tensor.shape[*axis];
  }
  return true;
}

Runs::Runs(const TensorView& tensor, std::span<const int> order) : bytes(byte_size(tensor.dtype)) {
  int64_t dense_step = bytes;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const int64_t count = tensor.shape[*axis];
    if (count == 1) continue;
    const int64_t step = stride_of(tensor, *axis) * byte_size(tensor.dtype);
    if (axes.empty() && step == bytes) {
      bytes *= count;
    } else if (!axes.empty() && step == axes.back().strided_step * axes.back().count) {
      axes.back().count *= count;
    } else {
      axes.push_back({count, step, dense_step});
    }
    dense_step *= count;
  }
  std::ranges::reverse(axes);
}

void gather(const TensorView& tensor, std::span<const int> order, std::byte* dense) {
  const Runs runs(tensor, order);
  const auto* strided = static_cast<const std::byte*>(tensor.data);
  runs.for_each([&](int64_t from, int64_t to) { std::memcpy(dense + to, strided + from, runs.bytes); });
}

void scatter(const std::byte* dense, const TensorView& tensor, std::span<const int> order) {
  const Runs runs(tensor, order);
  auto* strided = static_cast<std::byte*>(tensor.data);
  runs.for_each([&](int64_t to, int64_t from) { std::memcpy(strided + to, dense + from, runs.bytes); });
}

HostMemory allocate_host_memory(size_t bytes) {
  void* memory = operator new (bytes, std::align_val_t{Engine::kAlignment}, std::nothrow);
  if (memory == nullptr) throw UserError("the host is out of memory: {} bytes are needed", bytes);
  return HostMemory(static_cast<std::byte*>(memory));
}

}  // namespace tensorweld
