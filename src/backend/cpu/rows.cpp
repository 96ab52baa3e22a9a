#include "backend/cpu/rows.h"

#include <algorithm>

#include "base/parallel.h"

namespace tensorweld::cpu {
namespace {

constexpr int64_t kElementsPerTask = int64_t{1} << 16;

using PerOperand = std::array<int64_t, Row::kMostOperands>;

struct Axis {
  int64_t size;
  PerOperand stride;
};

/// Innermost first, with neighbours merged where every operand allows it. Never empty.
std::vector<Axis> merged_axes(const std::vector<Tensor>& operands) {
  std::vector<Axis> axes;
  for (int axis = operands[0].rank() - 1; axis >= 0; --axis) {
    Axis next{operands[0].dim(axis), {}};
    if (next.size == 1) continue;
    bool continues = !axes.empty();
    for (size_t i = 0; i < operands.size(); ++i) {
      next.stride[i] = operands[i].strides()[axis];
      continues = continues && next.stride[i] == axes.back().stride[i] * axes.back().size;
    }
    if (continues) {
      axes.back().size *= next.size;
    } else {
      axes.push_back(next);
    }
  }
  if (axes.empty()) axes.push_back({1, {}});
  return axes;
}

/// A position among all elements, and where that is in each operand.
class Cursor {
 public:
  explicit Cursor(std::span<const Axis> axes) : axes_(axes), index_(axes.size()) {}

  int64_t left_in_row() const { return axes_[0].size - index_[0]; }
  int64_t offset(size_t operand) const { return offset_[operand]; }

  void advance(int64_t steps) {
    for (size_t axis = 0; axis < axes_.size() && steps > 0; ++axis) {
      int64_t index = index_[axis] + steps;
      steps = index < axes_[axis].size ? 0 : index / axes_[axis].size;
      index -= steps * axes_[axis].size;
      for (size_t i = 0; i < offset_.size(); ++i) offset_[i] += (index - index_[axis]) * axes_[axis].stride[i];
      index_[axis] = index;
    }
  }

 private:
  std::span<const Axis> axes_;
  Dims index_;
  PerOperand offset_{};
};

}  // namespace

void for_each_row(const std::vector<Tensor>& operands, RowKernel kernel) {
  const int64_t elements = operands[0].elements();
  const std::vector<Axis> axes = merged_axes(operands);
  PerOperand element_bytes{};
  for (size_t i = 0; i < operands.size(); ++i) element_bytes[i] = byte_size(operands[i].dtype());

  parallel_for((elements + kElementsPerTask - 1) / kElementsPerTask, [&](int64_t task) {
    Cursor cursor(axes);
    cursor.advance(task * kElementsPerTask);
    Row row{.stride = axes[0].stride};
    for (int64_t left = std::min(kElementsPerTask, elements - task * kElementsPerTask); left > 0; left -= row.length) {
      row.length = std::min(left, cursor.left_in_row());
      for (size_t i = 0; i < operands.size(); ++i) {
        row.data[i] = operands[i].data() + cursor.offset(i) * element_bytes[i];
      }
      kernel(row);
      cursor.advance(row.length);
    }
  });
}

}  // namespace tensorweld::cpu
