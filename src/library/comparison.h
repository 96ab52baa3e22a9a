// How far a result is from its reference.
#pragma once

#include <string>
#include <vector>

#include "formats/tensor_files.h"

namespace tensorweld {

std::vector<double> to_doubles(const HostTensor& tensor);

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

Difference compare(const HostTensor& actual, const HostTensor& reference, Tolerance tolerance);

}  // namespace tensorweld
