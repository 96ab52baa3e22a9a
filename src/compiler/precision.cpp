#include "compiler/precision.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "compiler/compiler.h"
#include "compiler/samples.h"
#include "engine/parts.h"
#include "passes/passes.h"
#include "passes/segments.h"
#include "passes/subgraphs.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

struct Scheme {
  std::string_view name;
  int least_capability = 0;
  std::optional<DType> floats;    ///< What a float32 model is put into.
  std::optional<DType> products;  ///< What both operands of large products are put into.
  int weight_bits = 0;
};

// In the order of Precision.
constexpr auto kSchemes = std::to_array<Scheme>({
    {"tf32", 80},
    {"fp16", 0, DType::Float16},
    {"bf16", 80, DType::BFloat16},
    {"fp8", 89, DType::Float16, DType::Float8},
    {"int8", 75, DType::Float16, DType::Int8},
    {.name = "w8", .weight_bits = 8},
    {.name = "w4", .weight_bits = 4},
});

const Scheme& scheme_of(Precision precision) { return kSchemes.at(static_cast<size_t>(precision)); }

using Layers = std::span<const std::string>;

/// So that batch norms are folded and parallel matmuls merged before anything is rounded.
void prepare(Graph& graph, Layers kept) {
  for (const std::string& name : kept) {
    if (name.empty() || !has_node(graph, [&](Value node) { return is_in_layers(node, {&name, 1}); })) {
      throw UserError("expected the name of a layer to keep in float32, as the report and verify give it, got '{}'",
                      name);
    }
  }
  graph = in_every_graph(graph, [](const Graph& each) {
    Graph optimized = remove_dead_nodes(each);
    optimize(optimized);
    return optimized;
  });
}

/// Applies a pass, which is told the nodes to keep, to the graph and to the branches and loops that are not kept.
Graph lower_each(const Graph& graph, Layers kept,
                 const std::function<Graph(const Graph&, const std::unordered_set<Value>&)>& pass) {
  return in_every_graph(
      graph, [&](const Graph& each) { return pass(each, nodes_of_layers(each, kept)); },
      [&](Value node) { return is_in_layers(node, kept); });
}

Graph lower_floats(const Graph& graph, const Scheme& scheme, const std::unordered_set<Value>& too_large, Layers kept) {
  if (&scheme == &scheme_of(Precision::TF32)) return lower_each(graph, kept, narrow_to_tf32);
  if (!scheme.floats || !is_float32_model(graph)) return remove_dead_nodes(graph);
  return remove_dead_nodes(in_every_graph(narrow_floats(graph, *scheme.floats, too_large, kept), simplify));
}

Graph lower_products(Graph graph, const Scheme& scheme, const ChannelPeaks& peaks, Layers kept) {
  if (scheme.weight_bits == 0 && !scheme.products) return graph;
  const auto quantize = [&](const Graph& each, const std::unordered_set<Value>& nodes) {
    return scheme.products ? quantize_products(each, *scheme.products, peaks, nodes)
                           : quantize_weights(each, scheme.weight_bits, nodes);
  };
  PassRunner run(graph);
  run("quantize", [&](const Graph& whole) { return lower_each(whole, kept, quantize); });
  return graph;
}

class Lowering {
 public:
  Lowering(Graph graph, const Boundary& boundary, std::span<const WeightData> weights, const BuildOptions& options)
      : graph_(std::move(graph)),
        boundary_(boundary),
        weights_(weights),
        options_(options),
        scheme_(scheme_of(*options.precision)),
        plain_(options) {
    plain_.precision.reset();
    plain_.calibration.clear();
    plain_.onnx.reset();
    plain_.saveable = false;
    plain_.keep_float32.clear();
    prepare(graph_, options.keep_float32);
  }

  Engine build() const {
    const std::optional<std::vector<cpu::Tensor>> expected = run_original();
    Engine engine = build({}, expected);
    // Few models overflow, and finding out where costs another build.
    const double usual_error = scheme_.products ? 0.25 : 0.01;
    if (engine.parts().precision_error > usual_error && scheme_.floats == DType::Float16 && is_float32_model(graph_) &&
        !has_control(graph_)) {
      if (const std::unordered_set<Value> too_large = find_too_large(); !too_large.empty())
        engine = build(too_large, expected);
    }
    if (std::isinf(engine.parts().precision_error.value_or(0))) {
      throw UserError("precision='{}' turns finite outputs of the example into infinity or NaN", scheme_.name);
    }
    return engine;
  }

 private:
  BuildOptions for_one_run() const {
    BuildOptions options = plain_;
    options.tune = options.saveable = options.borrows_weights = false;
    if (options.placement.policy == Placement::Policy::Fastest) options.placement.policy = Placement::Policy::Auto;
    return options;
  }

  std::optional<std::vector<cpu::Tensor>> run_original() const {
    if (!options_.example) return std::nullopt;
    Engine original = compile(remove_dead_nodes(graph_), boundary_, weights_, for_one_run());
    try {
      return run_sample(original, *options_.example);
    } catch (const UserError& error) {
      // An example may be there only for its shapes.
      log_warning("the error of precision='{}' is not measured, as the example fails: {}", scheme_.name, error.what());
      return std::nullopt;
    }
  }

  Engine build(const std::unordered_set<Value>& too_large,
               const std::optional<std::vector<cpu::Tensor>>& expected) const {
    Graph graph = lower_floats(graph_, scheme_, too_large, options_.keep_float32);
    ChannelPeaks peaks;
    if (!options_.calibration.empty()) {
      peaks = measure_peaks(graph, calibrated_values(graph), /*by_channel=*/true, options_.calibration, boundary_,
                            weights_, for_one_run());
    }
    // The graph that is saved is the lowered one, which has what was measured in it.
    BuildOptions last = plain_;
    last.saveable = options_.saveable;
    Engine engine =
        compile(lower_products(std::move(graph), scheme_, peaks, options_.keep_float32), boundary_, weights_, last);
    engine.parts().precision = scheme_.name;
    if (expected) engine.parts().precision_error = relative_error(run_sample(engine, *options_.example), *expected);
    return engine;
  }

  std::unordered_set<Value> find_too_large() const {
    std::vector<Value> values;
    for (Value node : graph_.nodes()) {
      if (node->dtype == DType::Float32 && !node->is_view() && node->stage != Stage::Compile) values.push_back(node);
    }
    const ChannelPeaks peaks = measure_peaks(graph_, values, /*by_channel=*/false, {&*options_.example, 1}, boundary_,
                                             weights_, for_one_run());
    std::unordered_set<Value> found;
    for (Value node : graph_.nodes()) {
      const bool is_large = peaks.contains(node) && peaks.at(node)[0] > safe_magnitude(DType::Float16);
      if (is_large || (node->is_view() && found.contains(node->inputs[0]))) found.insert(node);
    }
    return found;
  }

  Graph graph_;
  const Boundary& boundary_;
  std::span<const WeightData> weights_;
  const BuildOptions& options_;
  const Scheme& scheme_;
  BuildOptions plain_;
};

}  // namespace

Precision precision_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Scheme& scheme : kSchemes) {
    if (scheme.name == name) return static_cast<Precision>(names.size());
    names.push_back(scheme.name);
  }
  throw UserError("expected the precision '{}', got '{}'", fmt::join(names, "', '"), name);
}

void require_precision(Precision precision, Device device, std::optional<int> capability) {
  if (!device.is_cuda()) return;
  if (!capability) capability = cuda::device_target(device.index).capability;
  const Scheme& scheme = scheme_of(precision);
  if (*capability < scheme.least_capability) {
    throw UserError("precision='{}' needs a GPU of capability {:.1f} or later, got one of {:.1f}", scheme.name,
                    scheme.least_capability / 10.0, *capability / 10.0);
  }
}

Graph lower_precision(Graph graph, Precision precision, std::span<const std::string> kept) {
  prepare(graph, kept);
  return lower_products(lower_floats(graph, scheme_of(precision), {}, kept), scheme_of(precision), {}, kept);
}

Engine compile_in_precision(Graph graph, const Boundary& boundary, std::span<const WeightData> weights,
                            const BuildOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  if (!options.precision && options.calibration.empty()) {
    throw UserError("layers can be kept in float32 only under a lower precision");
  }
  if (!options.precision || (!options.calibration.empty() && !scheme_of(*options.precision).products)) {
    throw UserError("calibration data are of use only with precision='int8' or 'fp8'");
  }
  if (!options.calibration.empty() && has_control(graph)) {
    throw UserError("a model with control flow, or with sizes that depend on data, cannot be calibrated");
  }
  require_precision(*options.precision, options.placement.device, options.capability);
  Engine engine = Lowering(std::move(graph), boundary, weights, options).build();
  engine.parts().build_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return engine;
}

}  // namespace tensorweld
