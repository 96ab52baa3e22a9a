// Other inference engines as back ends. A delegate takes an ONNX model and gives something to run; tensorweld exports
// the model, chooses, checks each call's tensors, and caches what was built.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensorweld/engine.h"

namespace tensorweld {

/// What a delegate is asked to run. It lasts only for the call that it is given to.
struct DelegateModel {
  struct Input {
    std::string name;
    /// The range of its shape, and the shape to tune for. In `most`, -1 stands for no limit.
    std::vector<int64_t> least, typical, most;
  };
  struct Output {
    std::string name;
    bool shape_depends_on_data;
  };

  std::vector<Input> inputs;
  std::vector<Output> outputs;
  Device device;
  /// The model is in `file`, beside its external data, or else in `onnx`. `Delegate::load` is given neither.
  std::span<const std::byte> onnx;
  std::filesystem::path file;
  /// Whether TF32 may serve for all of its float32 products.
  bool allows_tf32 = false;
  /// A hash of all the above, the weights, the GPU and the delegate's version, for a cache of the delegate's own.
  /// Only `build` can rely on it.
  std::string key;
};

/// Tensors are dense, on the model's device, and in the order of its inputs and outputs.
struct DelegateCall {
  std::span<const TensorView> inputs, outputs;
  void* stream;  ///< A CUstream, whose context is current.
  /// Gives the memory for an output whose shape depends on data. Its entry in `outputs` has only a dtype.
  std::function<void*(size_t index, std::span<const int64_t> shape)> allocate;
};

/// A model that a delegate has built. Any number of threads may call it at once.
class DelegateSession {
 public:
  virtual ~DelegateSession() = default;

  /// On a GPU it may return once the work is queued on the call's stream.
  virtual void run(const DelegateCall& call) = 0;
  /// What runs the model, for the report.
  virtual std::string description() const = 0;
  /// What `Delegate::load` takes. Nothing if building again is as quick.
  virtual std::vector<std::byte> save() const { return {}; }
};

/// Its methods throw Error, with the cause and the cure, for what it cannot do.
class Delegate {
 public:
  virtual ~Delegate() = default;

  /// The value of `backend` that chooses it.
  virtual std::string name() const = 0;
  /// Finds its library for `device`, and gives the library's version and place.
  virtual std::string open(Device device) = 0;
  virtual std::unique_ptr<DelegateSession> build(const DelegateModel& model) = 0;
  /// `saved` is what a session of this model saved on the same kind of GPU. From an engine file it may be of another
  /// version of the library; after an Error, the model is built.
  virtual std::unique_ptr<DelegateSession> load(const DelegateModel& model, std::span<const std::byte> /*saved*/) {
    throw Error("the back end " + name() + " cannot load what it saved for " + model.device.to_string());
  }
};

/// Makes a delegate available by its name, in place of any that had it, and to the back end "fastest".
TENSORWELD_API void register_delegate(std::shared_ptr<Delegate> delegate);

}  // namespace tensorweld
