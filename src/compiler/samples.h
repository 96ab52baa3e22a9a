// Runs of a graph on samples, while it is being built.
#pragma once

#include <optional>
#include <span>

#include "compiler/options.h"
#include "engine/interface.h"
#include "passes/precision.h"
#include "runtime/executable.h"

namespace tensorweld {

/// The outputs, in host memory. The sample is left as it is.
std::vector<cpu::Tensor> run_sample(Engine& engine, const Sample& sample);

/// The largest relative L2 error among the floating-point outputs, if there are any.
std::optional<double> relative_error(std::span<const cpu::Tensor> actual, std::span<const cpu::Tensor> expected);

/// The largest finite magnitudes that `values` reach on the samples: of each channel, or one for all. The graph must
/// come straight from `remove_dead_nodes`.
ChannelPeaks measure_peaks(const Graph& graph, std::span<const Value> values, bool by_channel,
                           std::span<const Sample> samples, const Boundary& boundary,
                           std::span<const WeightData> weights, const BuildOptions& options);

}  // namespace tensorweld
