#include "compiler/compiler.h"

#include <chrono>

#include "backend/cpu/executable.h"
#include "backend/cuda/compile.h"
#include "base/log.h"
#include "passes/passes.h"
#include "passes/segments.h"

namespace tensorweld {
namespace {

std::unique_ptr<Executable> build(Graph graph, std::span<const WeightData> weights, const BuildOptions& options) {
  const Device device = options.placement.device;
  if (has_control(graph)) {
    Segments cut = cut_into_segments(graph);
    return load_sequence(std::move(cut.sequence), weights,
                         device.is_cuda() ? std::optional(device.index) : std::nullopt,
                         [&](size_t index, auto own) { return build(std::move(cut.graphs[index]), own, options); });
  }
  optimize(graph);
  return device.is_cuda() ? cuda::build(std::move(graph), weights, device.index, options.capability)
                          : cpu::build(expand_composites(graph, [](const Node&) { return false; }), weights);
}

}  // namespace

Engine compile(Graph graph, const Boundary& boundary, std::span<const WeightData> weights,
               const BuildOptions& options) {
  Placement placement = options.placement;
  const auto start = std::chrono::steady_clock::now();
  log_info("building for {}, because {}", placement.device.to_string(), placement.reason);
  Interface ports(graph.signature(), boundary);
  std::unique_ptr<Executable> executable = build(std::move(graph), weights, options);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return Engine({std::move(ports), std::move(placement), std::move(executable), elapsed.count()});
}

}  // namespace tensorweld
