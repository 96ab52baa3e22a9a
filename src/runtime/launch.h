// Kernels on a GPU, and steps with every size and address filled in.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "runtime/driver.h"
#include "runtime/plan.h"
#include "runtime/tensor_map.h"

namespace tensorweld::cuda {

struct LoadedKernel {
  LoadedKernel() = default;
  LoadedKernel(const Kernel& kernel, int shared_carveout);

  Owned<Module> module;
  EntryPoint function = nullptr;
  unsigned threads = 0, shared_bytes = 0, cluster = 1;
};

class Launch {
 public:
  /// Gives nothing for a step whose grid is empty. Throws UserError for a grid that is too large.
  static std::optional<Launch> of(const Step& step, const LoadedKernel& kernel, const Bindings& sizes,
                                  const std::function<Address(Buffer)>& locate);

  Launch(Launch&&) = default;
  Launch& operator=(Launch&&) = default;

  const Step& step() const { return *step_; }
  /// Says where the buffer of an argument now lies.
  void set_address(size_t argument, Address address);
  /// Tells the kernel that it need not wait for the launch before it.
  void join_previous() { std::get<uint64_t>(values_.back()) = 1; }

  /// A `dependent` kernel may start before the previous one in the stream has ended.
  void enqueue(Stream stream, bool dependent);
  /// The same as a node of a graph, after `previous` unless that is null.
  GraphNode append(GraphTemplate graph, GraphNode previous, bool dependent);
  /// Makes such a node take the present arguments.
  void patch(GraphExec graph, GraphNode node);

 private:
  Launch(const Step& step, const LoadedKernel& kernel) : step_(&step), kernel_(&kernel) {}

  /// Runs `action` under the names of the step's layers, for profilers and for errors.
  template <class Action>
  void named(const Action& action) const;

  const Step* step_;
  const LoadedKernel* kernel_;
  LaunchGeometry geometry_{};
  std::vector<std::variant<uint64_t, std::unique_ptr<SizedTensorMap>>> values_;
  std::vector<void*> pointers_;  ///< To each of `values_`, as the driver takes them.
};

}  // namespace tensorweld::cuda
