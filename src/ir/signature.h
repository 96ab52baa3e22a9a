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
};

struct Signature {
  std::vector<Port> inputs, weights, outputs;
};

}  // namespace tensorweld
