#include "library/comparison.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/tensor.h"
#include "base/format.h"

namespace tensorweld {

std::vector<double> to_doubles(const HostTensor& tensor) {
  cpu::Tensor aligned(tensor.dtype, tensor.shape);
  std::ranges::copy(tensor.bytes.view(), aligned.data());
  const cpu::Tensor wide = aligned.dense(DType::Float64);
  return {wide.data<double>(), wide.data<double>() + wide.elements()};
}

int64_t count_overflows(const HostTensor& tensor) {
  if (!is_float(tensor.dtype)) return 0;
  return std::ranges::count_if(to_doubles(tensor), [](double value) { return !(value < HUGE_VAL); });
}

double usual_tolerance(const Graph& graph) {
  double tolerance = 1e-3;
  for (Value node : graph.nodes()) {
    const bool is_tf32 = (node->is<op::MatMul>() && node->as<op::MatMul>()->tf32) ||
                         (node->is<op::Convolution>() && node->as<op::Convolution>()->tf32);
    if (is_tf32 || node->dtype == DType::Float16) tolerance = std::max(tolerance, 2e-2);
    // A value that is rounded to 8 bits may fall either way.
    if (node->dtype == DType::BFloat16 || (node->is<op::Cast>() && node->stage == Stage::Call &&
                                           byte_size(node->dtype) == 1 && node->dtype != DType::Bool)) {
      tolerance = 1e-1;
    }
  }
  return tolerance;
}

Difference compare(const HostTensor& actual, const HostTensor& reference, Tolerance tolerance) {
  Difference difference{reference.name, actual.shape == reference.shape};
  if (!difference.has_same_shape) return difference;
  const std::vector<double> ours = to_doubles(actual);
  const std::vector<double> theirs = to_doubles(reference);
  difference.elements = std::ssize(theirs);
  if (is_float(reference.dtype)) {
    // A mask's lowest float stands for minus infinity, and must not set the scale.
    const double limit = reference.dtype == DType::Float16 ? 65000 : 1e37;
    double magnitude = 0;
    for (const double value : theirs)
      magnitude = std::abs(value) < limit ? std::max(magnitude, std::abs(value)) : magnitude;
    difference.allowed = tolerance.absolute + tolerance.relative * magnitude;
  }
  for (size_t i = 0; i < theirs.size(); ++i) {
    if (ours[i] == theirs[i] || (std::isnan(ours[i]) && std::isnan(theirs[i]))) continue;
    const double distance = std::abs(ours[i] - theirs[i]);
    if (is_float(reference.dtype) && std::isfinite(distance) && distance <= tolerance.relative * std::abs(theirs[i]) &&
        distance > difference.allowed) {
      continue;
    }
    if (!(distance <= difference.allowed)) ++difference.wrong;
    if (!(distance <= difference.largest) && !std::isnan(difference.largest)) difference.largest = distance;
  }
  return difference;
}

std::string Difference::to_string() const {
  if (!has_same_shape) return formatted("{}: its shape differs", name);
  return formatted("{}: off by up to {:.3g}, where {:.3g} is allowed{}", name, largest, allowed,
                   wrong == 0 ? "" : formatted("; {} of {} values are wrong", wrong, elements));
}

}  // namespace tensorweld
