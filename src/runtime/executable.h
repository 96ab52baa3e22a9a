#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "ir/signature.h"

namespace tensorweld {

/// Every pointer given to a back end is a multiple of this.
constexpr size_t kTensorAlignment = 16;

/// A weight's dense values, which need only last until the back end has been built.
struct WeightData {
  const void* data;
  bool on_gpu;
  /// If not 0, it names these very values, so executables may share what they prepare from them. On a GPU the caller
  /// then keeps them until the next refit or release, and the executable may read them in place.
  uint64_t stamp = 0;
};

/// Gives the memory for the output of that index, once its shape is known. It is written on the call's stream.
using OutputAllocator = std::function<void*(size_t index, std::span<const int64_t> shape)>;

/// One call. Tensors are dense, in the order of the signature, in the memory of the executable's device.
struct Call {
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  const Bindings& sizes;
  void* stream;  ///< A CUstream. The CPU ignores it.
  /// Called once, on the caller's thread, for each output whose shape depends on data (Signature::depends_on_data).
  /// Such an output's entry in `outputs` is not used.
  const OutputAllocator* allocate = nullptr;
};

struct StepSummary {
  std::string kernel;
  std::string detail;
  std::vector<std::string> layers;
  bool is_idle = false;  ///< It serves other sizes than the example's.
};

struct ExecutableSummary {
  std::string device;
  std::vector<StepSummary> steps;
  int64_t weight_bytes = 0;
  int64_t arena_bytes = 0;  ///< At the typical sizes.
};

/// What a back end has built, as an engine file keeps it so that loading need not build again.
struct SavedBuild {
  std::string backend;
  std::string target;  ///< What it runs on, such as "sm_90". A file has one build for each back end and target.
  int format;          ///< The back end's own version of `bytes`. One that it cannot read is built again.
  SharedBytes bytes;
};

/// What every back end makes of a graph. Any number of threads may call it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// On a GPU this queues the work and returns. It first throws what an earlier call found wrong.
  virtual void run(const Call& call) = 0;
  /// Waits for all calls, and throws what they found wrong, such as an index out of range.
  virtual void synchronize() = 0;
  virtual ExecutableSummary summary() const = 0;
  /// Runs a call and waits. Gives the microseconds that each step of the summary adds to it.
  virtual std::vector<double> profile(const Call& call) = 0;

  /// Takes other values for the weights. Each call sees all of the old ones or all of the new. False if it cannot.
  virtual bool refit(std::span<const WeightData> /*weights*/) { return false; }
  /// Waits for all calls and gives back its GPU memory, so that it cannot run until it is refitted. False if it cannot.
  virtual bool release() { return false; }
  /// Nothing where building from the graph is all there is to loading.
  virtual std::optional<SavedBuild> save() const { return std::nullopt; }
};

}  // namespace tensorweld
