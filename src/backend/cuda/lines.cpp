#include "backend/cuda/lines.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/emitter.h"

namespace tensorweld::cuda {

Lines Lines::along(const Shape& shape, int axis) {
  const Size stride = element_count(std::span(shape).subspan(axis + 1));
  return {element_count(std::span(shape).first(axis)) * stride, shape[axis], stride};
}

void Lines::describe(KernelWriter& kernel, Problem& problem) const {
  kernel.reach(rows * length);
  problem.constant("kThreads", kLineThreads);
  kernel.add_size(problem, "rows", rows);
  kernel.add_size(problem, "length", length);
  kernel.add_size(problem, "stride", stride);
}

std::string line_reader(KernelWriter& kernel, Value x, int axis, DType dtype, int width) {
  Shape others = x->shape;
  others.erase(others.begin() + axis);
  Emitter code(kernel, width);
  Coordinates at = reshaped({code.coordinate(element_count(others))}, {element_count(others)}, others);
  at.insert(at.begin() + axis, code.coordinate(x->dim(axis), width) + code.lane());
  const std::string result = code.converted(code.value(x, at), dtype, width).name;
  return code.to_struct("Input", {}, result);
}

void add_pointer(KernelWriter& kernel, Problem& problem, std::string_view name, Buffer buffer, DType dtype) {
  problem.getter(formatted("{}*", device_type(dtype)), name, kernel.pointer(buffer, dtype));
}

int power_of_two_within(int64_t count, int64_t least, int64_t most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp(count, least, most)));
}

}  // namespace tensorweld::cuda
