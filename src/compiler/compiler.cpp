#include "compiler/compiler.h"

#include <chrono>

#include "backend/cpu/executable.h"
#include "backend/cuda/compile.h"
#include "base/log.h"
#include "passes/passes.h"

namespace tensorweld {

Engine compile(Graph graph, const Boundary& boundary, std::span<const WeightData> weights,
               const BuildOptions& options) {
  Placement placement = options.placement;
  const auto start = std::chrono::steady_clock::now();
  log_info("building for {}, because {}", placement.device.to_string(), placement.reason);
  Interface ports(graph.signature(), boundary);
  optimize(graph);
  std::unique_ptr<Executable> executable =
      placement.device.is_cuda() ? cuda::build(std::move(graph), weights, placement.device.index, options.capability)
                                 : cpu::build(expand_composites(graph, [](const Node&) { return false; }), weights);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return Engine({std::move(ports), std::move(placement), std::move(executable), elapsed.count()});
}

}  // namespace tensorweld
