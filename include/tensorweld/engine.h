#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorweld/device.h"
#include "tensorweld/dtype.h"
#include "tensorweld/error.h"
#include "tensorweld/report.h"

namespace tensorweld {

/// An input or an output of an engine.
struct TensorInfo {
  std::string name;
  DType dtype;
  std::optional<std::vector<int64_t>> fixed_shape;  ///< Absent if a size varies from call to call.
  std::vector<int> order;  ///< Its axes as they lie in memory, outermost first: 0, 2, 3, 1 is channels-last.
  bool updated = false;    ///< An input that a call writes to.
};

/// The caller's tensor: dense in the order of its TensorInfo, at an address that is a multiple of Engine::kAlignment.
struct TensorView {
  void* data;
  DType dtype;
  std::span<const int64_t> shape;
  Device device;
};

/// A compiled model. Any number of threads may call it at once, and it stays usable after it has thrown an Error.
class Engine {
 public:
  static constexpr size_t kAlignment = 16;

  /// What the compiler builds.
  struct Parts;
  explicit Engine(Parts parts);
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  ~Engine();

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const std::string& backend() const;
  Device device() const;
  Report report() const;

  /// Checks the inputs' dtypes and shapes, and gives the shapes of the outputs for them.
  std::vector<std::vector<int64_t>> output_shapes(std::span<const TensorView> inputs) const;
  /// On a GPU this queues the work on `stream`, a CUstream, and returns. Tensors in host memory are copied there and
  /// back, and then the call waits.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs, void* stream = nullptr);
  /// Does what `run` does, waits, and times each step.
  Profile profile(std::span<const TensorView> inputs, std::span<const TensorView> outputs, void* stream = nullptr);
  /// Waits for all calls, and throws what the GPU found wrong, such as an index out of range.
  void synchronize();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tensorweld
