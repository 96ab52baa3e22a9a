// What the handles of the WebNN API refer to.
//
// A context's mutex is the specification's timeline, and guards its tensors too. A graph has its own, taken second,
// because a graph that belongs to no context can run on several.
#pragma once

#include <atomic>
#include <mutex>
#include <tuple>

#include "compiler/placement.h"
#include "frontend/webnn/model.h"
#include "runtime/cuda_device.h"
#include "tensorweld/engine.h"
#include "tensorweld/webnn.h"

namespace tensorweld::webnn {

/// Bytes on one device.
class Buffer {
 public:
  Buffer() = default;
  /// Filled with zeros.
  Buffer(Device device, size_t bytes);

  size_t size() const { return device_.is_cuda() ? gpu_.size() : host_.size() * sizeof(Line); }
  void write(std::span<const std::byte> source);
  void read(std::span<std::byte> destination) const;
  void* data() { return device_.is_cuda() ? gpu_.data() : host_.data(); }

 private:
  struct alignas(Engine::kAlignment) Line {
    std::byte bytes[Engine::kAlignment];
  };

  Device device_;
  std::vector<Line> host_;
  cuda::DeviceMemory gpu_;
};

struct ContextState {
  /// Locks the timeline. Throws InvalidStateError if the context is destroyed.
  std::unique_lock<std::mutex> enter();
  void adopt(const std::shared_ptr<TensorState>& tensor);
  void adopt(const std::shared_ptr<GraphState>& graph);

  Placement placement;
  std::mutex mutex;
  std::atomic<bool> lost = false;
  std::vector<std::weak_ptr<TensorState>> tensors;
  std::vector<std::weak_ptr<GraphState>> graphs;
};

struct TensorState {
  /// Throws unless it is alive and belongs to `owner`.
  void check(const std::shared_ptr<ContextState>& owner) const;
  void release();

  std::shared_ptr<ContextState> context;
  MLTensorDescriptor descriptor;
  bool constant = false;
  bool destroyed = false;
  Buffer buffer;
  /// A constant's values stay on the host, as each graph lays its weights out for its own kernels.
  Bytes values;
};

struct GraphState {
  GraphState(Model model, std::shared_ptr<ContextState> context);

  /// These throw InvalidStateError if the graph is destroyed. The caller holds the mutex.
  const Model& model() const;
  Engine& engine_for(const std::shared_ptr<ContextState>& user);
  void release();

  MLGraph::Descriptors inputs, outputs;
  std::mutex mutex;

 private:
  std::shared_ptr<ContextState> context_;  ///< Null if any may run it.
  std::optional<Model> model_;
  std::map<std::tuple<std::string, bool, int, Placement::Policy>, Engine> by_placement_;
};

}  // namespace tensorweld::webnn
