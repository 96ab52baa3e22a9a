#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/tensor.h"
#include "ir/graph.h"
#include "runtime/executable.h"
#include "tensorweld/device.h"

namespace tensorweld {

/// Runs the executables of one graph on the same made-up inputs, at its typical sizes.
class Trial {
 public:
  Trial(const Graph& graph, Device device);

  /// The median time of a call and the wait for it. Throws UserError if the results are not those of the first one.
  double microseconds(Executable& executable);

 private:
  Signature signature_;
  Device device_;
  Bindings sizes_;
  double tolerance_;
  std::vector<cpu::Tensor> inputs_;
  std::optional<std::vector<cpu::Tensor>> expected_;
};

}  // namespace tensorweld
