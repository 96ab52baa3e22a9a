#include "compiler/samples.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "compiler/compiler.h"
#include "ops/formula.h"
#include "ops/movement.h"
#include "passes/passes.h"

namespace tensorweld {
namespace {

TensorView view_of(const cpu::Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.shape(), Device(), tensor.strides()};
}

double relative_error(const cpu::Tensor& actual, const cpu::Tensor& expected) {
  const cpu::Tensor got = actual.dense(DType::Float64);
  const cpu::Tensor wanted = expected.dense(DType::Float64);
  double errors = 0;
  double squares = std::numeric_limits<double>::min();
  for (int64_t i = 0, count = wanted.elements(); i < count; ++i) {
    const double value = wanted.data<double>()[i];
    if (!std::isfinite(value)) continue;
    errors += std::pow(got.data<double>()[i] - value, 2);
    squares += value * value;
  }
  return std::isfinite(errors) ? std::min(std::sqrt(errors / squares), std::numeric_limits<double>::max())
                               : std::numeric_limits<double>::infinity();
}

}  // namespace

std::vector<cpu::Tensor> run_sample(Engine& engine, const Sample& sample) {
  const std::vector<TensorInfo>& ports = engine.inputs();
  if (sample.size() != ports.size()) throw UserError("expected {} inputs, got {}", ports.size(), sample.size());
  std::vector<cpu::Tensor> inputs;
  for (size_t i = 0; i < ports.size(); ++i) inputs.push_back(ports[i].updated ? sample[i].clone() : sample[i]);
  std::vector<TensorView> views;
  std::ranges::transform(inputs, std::back_inserter(views), view_of);
  std::vector<cpu::Tensor> outputs(engine.outputs().size());
  engine.run(views, [&](size_t index, std::span<const int64_t> shape) {
    return view_of(outputs[index] = cpu::Tensor(engine.outputs()[index].dtype, {shape.begin(), shape.end()}));
  });
  engine.synchronize();
  return outputs;
}

std::optional<double> relative_error(std::span<const cpu::Tensor> actual, std::span<const cpu::Tensor> expected) {
  std::optional<double> worst;
  for (size_t i = 0; i < expected.size(); ++i) {
    // Shapes that depend on data may differ.
    if (!is_float(expected[i].dtype()) || actual[i].shape() != expected[i].shape()) continue;
    worst = std::max(worst.value_or(0), relative_error(actual[i], expected[i]));
  }
  return worst;
}

ChannelPeaks measure_peaks(const Graph& graph, std::span<const Value> values, bool by_channel,
                           std::span<const Sample> samples, const Boundary& boundary,
                           std::span<const WeightData> weights, const BuildOptions& options) {
  Graph probe = remove_dead_nodes(graph);
  Builder b(probe);
  for (Value value : values) {
    const ops::Formula magnitudes = ops::Formula(b, probe.nodes()[value->id]).widened().apply(Function::Abs);
    Value finite = magnitudes.where(magnitudes.below(std::numeric_limits<double>::infinity()), 0);
    probe.add_output({}, b.reduce(Reduction::Max, finite, ops::axis_range(0, value->rank() - (by_channel ? 1 : 0))));
  }
  Engine engine = compile(std::move(probe), {boundary.input_orders, {}, boundary.conditions}, weights, options);
  ChannelPeaks peaks;
  for (const Sample& sample : samples) {
    const std::vector<cpu::Tensor> outputs = run_sample(engine, sample);
    for (size_t i = 0; i < values.size(); ++i) {
      const cpu::Tensor& seen = outputs[graph.outputs().size() + i];
      std::vector<float>& most = peaks[values[i]];
      most.resize(seen.elements());
      for (size_t j = 0; j < most.size(); ++j) most[j] = std::max(most[j], seen.data<float>()[j]);
    }
  }
  return peaks;
}

}  // namespace tensorweld
