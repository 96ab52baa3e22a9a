#pragma once

#include <string>
#include <vector>

#include "ir/dtype.h"
#include "ir/size.h"

namespace tensorweld {

/// A dense row-major tensor that crosses a graph's boundary.
struct Port {
  std::string name;
  DType dtype;
  Shape shape;
  bool updated = false;  ///< An input that a call writes to.
  bool operator==(const Port&) const = default;
};

struct Signature {
  std::vector<Port> inputs, weights, outputs;

  /// Whether `shape` has a named size that no input's shape has, and that so is known only once a call is under way.
  bool depends_on_data(const Shape& shape) const;
};

}  // namespace tensorweld
