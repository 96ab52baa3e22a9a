// How far a result is from its reference.
#pragma once

#include <string>
#include <vector>

#include "formats/tensor_files.h"
#include "ir/graph.h"
#include "weld/archive.h"

namespace tensorweld {

std::vector<double> to_doubles(const HostTensor& tensor);
/// NaN and positive infinity. Negative infinity is what masks are made of.
int64_t count_overflows(const HostTensor& tensor);

/// A float may be off by `absolute`, plus `relative` times the reference's largest magnitude. Other values must be
/// equal.
struct Tolerance {
  double relative, absolute = 0;
};

struct Difference {
  std::string name;
  bool has_same_shape = true;
  int64_t elements = 0;
  int64_t wrong = 0;  ///< Beyond the tolerance, or not finite in another way than the reference.
  double largest = 0, allowed = 0;

  bool passes() const { return has_same_shape && wrong == 0; }
  std::string to_string() const;
};

/// What two right results of a graph may differ by, as a share of their largest value.
double usual_tolerance(const Graph& graph);

Difference compare(const HostTensor& actual, const HostTensor& reference, Tolerance tolerance);

namespace weld {
TW_FIELDS(Difference, name, has_same_shape, elements, wrong, largest, allowed)
}

}  // namespace tensorweld
