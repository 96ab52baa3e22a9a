#include "runtime/launch.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "runtime/nvtx.h"

namespace tensorweld::cuda {
namespace {

constexpr int kLargestPortableCluster = 8;
constexpr std::array<int64_t, 3> kLargestGrid = {0x7fffffff, 0xffff, 0xffff};

}  // namespace

LoadedKernel::LoadedKernel(const Kernel& kernel, int shared_carveout)
    : threads(kernel.threads), shared_bytes(kernel.shared_bytes), cluster(kernel.cluster) {
  if (kernel.binary.empty()) throw InternalError("kernel {} has not been compiled", kernel.name);
  const Driver& api = driver();
  module = create(api.load_module, kernel.binary.data());
  api.get_function(&function, module.get(), kernel.name.c_str());
  api.set_function_attribute(function, FunctionAttribute::MaxDynamicSharedBytes, kernel.shared_bytes);
  api.set_function_attribute(function, FunctionAttribute::SharedCarveout, shared_carveout);
  if (kernel.cluster > kLargestPortableCluster) {
    api.set_function_attribute(function, FunctionAttribute::LargeClustersAllowed, 1);
  }
}

std::optional<Launch> Launch::of(const Step& step, const LoadedKernel& kernel, const Bindings& sizes,
                                 const std::function<Address(Buffer)>& locate) {
  std::array<int64_t, 3> grid{};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    grid[axis] = step.grid[axis].evaluate(sizes);
    if (grid[axis] <= 0) return std::nullopt;
  }

  Launch launch(step, kernel);
  launch.geometry_ = {.block = {kernel.threads, 1, 1}, .shared_bytes = kernel.shared_bytes};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (grid[axis] > kLargestGrid[axis]) {
      throw UserError("the inputs are too large: {} would take {} blocks, and a GPU allows {}", step.summary.kernel,
                      fmt::join(grid, " x "), fmt::join(kLargestGrid, " x "));
    }
    launch.geometry_.grid[axis] = static_cast<unsigned>(grid[axis]);
  }
  launch.values_.resize(step.arguments.size() + 1);
  for (size_t index = 0; index < step.arguments.size(); ++index) {
    const Argument& argument = step.arguments[index];
    auto& value = launch.values_[index];
    if (const auto* map = std::get_if<TensorMap>(&argument)) {
      launch.pointers_.push_back(value.emplace<1>(std::make_unique<SizedTensorMap>(*map, sizes))->encoded());
    } else {
      const auto* size = std::get_if<Size>(&argument);
      launch.pointers_.push_back(&value.emplace<0>(size != nullptr ? size->evaluate(sizes) : 0));
    }
    if (const Buffer* buffer = buffer_of(argument)) launch.set_address(index, locate(*buffer));
  }
  launch.pointers_.push_back(&std::get<uint64_t>(launch.values_.back()));
  return launch;
}

void Launch::set_address(size_t argument, Address address) {
  if (auto* map = std::get_if<std::unique_ptr<SizedTensorMap>>(&values_[argument])) {
    (*map)->encode(address);
  } else {
    std::get<uint64_t>(values_[argument]) = address;
  }
}

template <class Action>
void Launch::named(const Action& action) const {
  // Equal layers share a kernel, so its own name cannot tell them apart.
  const NvtxRange range(
      [&] { return formatted("{}: {}", step_->summary.kernel, fmt::join(step_->summary.layers, ", ")); });
  try {
    action();
  } catch (const UserError& error) {
    throw UserError("cannot launch {} ({}): {}", step_->summary.kernel, step_->summary.detail, error.what());
  }
}

void Launch::enqueue(Stream stream, bool dependent) {
  std::array<LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (dependent) attributes[count++] = {LaunchAttribute::Id::DependentLaunch, {1}};
  if (kernel_->cluster > 1) attributes[count++] = {LaunchAttribute::Id::ClusterSize, {kernel_->cluster, 1, 1}};
  const LaunchConfig config{geometry_, stream, count > 0 ? attributes.data() : nullptr, count};
  named([&] { driver().launch_kernel(&config, kernel_->function, pointers_.data(), nullptr); });
}

GraphNode Launch::append(GraphTemplate graph, GraphNode previous, bool dependent) {
  const Driver& api = driver();
  const KernelNodeParameters parameters{kernel_->function, geometry_, pointers_.data()};
  const LaunchAttribute cluster{LaunchAttribute::Id::ClusterSize, {kernel_->cluster, 1, 1}};
  const DependentEdge edge;
  const bool waits = previous != nullptr && !dependent;
  GraphNode node = nullptr;
  named([&] {
    api.add_kernel_node(&node, graph, waits ? &previous : nullptr, waits ? 1 : 0, &parameters);
    if (kernel_->cluster > 1) api.set_node_attribute(node, cluster.id, &cluster.value);
    if (dependent) api.add_edges(graph, &previous, &node, &edge, 1);
  });
  return node;
}

void Launch::patch(GraphExec graph, GraphNode node) {
  const KernelNodeParameters parameters{kernel_->function, geometry_, pointers_.data()};
  driver().patch_graph(graph, node, &parameters);
}

}  // namespace tensorweld::cuda
