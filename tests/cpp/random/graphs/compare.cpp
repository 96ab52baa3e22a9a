#include "random/graphs/compare.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backend/cpu/evaluate.h"
#include "backend/cuda/compile.h"
#include "base/format.h"
#include "passes/passes.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

using Tensors = std::vector<cpu::Tensor>;
using Runner = std::function<Tensors(const Tensors& inputs, const Bindings& sizes)>;

std::span<double> values_of(const cpu::Tensor& dense) {
  return {dense.data<double>(), static_cast<size_t>(dense.elements())};
}

double largest_finite(const cpu::Tensor& dense) {
  double largest = 0;
  for (const double value : values_of(dense)) largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  return largest;
}

double rounding_unit(DType dtype) {
  return std::ldexp(1.0, dtype == DType::BFloat16  ? -8
                         : dtype == DType::Float16 ? -11
                         : dtype == DType::Float32 ? -22
                                                   : -48);
}

Graph expanded(const Graph& graph) {
  return expand_composites(graph, [](const Node&) { return false; });
}

Tensors fill(const Case& tested, const std::vector<Graph::Named>& ports, const Bindings& sizes, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution uniform(-1.0, 1.0);
  Tensors tensors;
  for (const auto& [name, port] : ports) {
    const Contents contents = tested.contents.contains(name) ? tested.contents.at(name) : Contents{};
    std::vector<int> indices(contents.indexed.value_or(0).evaluate(sizes));
    std::iota(indices.begin(), indices.end(), 0);
    std::ranges::shuffle(indices, random);
    const cpu::Tensor tensor(DType::Float64, evaluate(port->shape, sizes));
    size_t next = 0;
    std::ranges::generate(values_of(tensor), [&]() -> double {
      if (!indices.empty()) return indices[next++ % indices.size()];
      if (is_float(port->dtype)) return contents.mean + contents.spread * uniform(random);
      return port->dtype == DType::Bool ? static_cast<double>(random() % 3 != 0) : std::round(3 + 9 * uniform(random));
    });
    if (contents.has_nan && is_float(port->dtype) && tensor.elements() > 0) {
      values_of(tensor)[random() % tensor.elements()] = NAN;
    }
    tensors.push_back(tensor.clone(port->dtype));
  }
  return tensors;
}

struct Precise {
  cpu::Tensor values;
  /// The coarsest rounding that a back end may have done on the way.
  double unit = 0;
};

/// Evaluates in float64. With `noise`, each result that rounds is disturbed by as much as its dtype's rounding would.
/// Gives nothing if a value comes near the end of its dtype's range, where keeping it in float32 changes the results.
std::vector<Precise> evaluate_precisely(const Graph& graph, const Tensors& inputs, const Tensors& weights,
                                        const Bindings& sizes, std::mt19937* noise) {
  std::vector<Precise> all;
  for (Value node : graph.nodes()) {
    Tensors operands;
    double unit = 0;
    for (Value input : node->inputs) {
      operands.push_back(all[input->id].values);
      unit = std::max(unit, all[input->id].unit);
    }
    const bool is_inexact = rounds(*node) || (node->is<op::Cast>() && unit > 0);
    Node wide = *node;
    if (is_float(node->dtype) && (is_inexact || !node->is<op::Constant, op::Cast>())) wide.dtype = DType::Float64;
    cpu::Tensor values = node->is<op::Input>()    ? inputs[node->as<op::Input>()->index]
                         : node->is<op::Weight>() ? weights[node->as<op::Weight>()->index]
                                                  : cpu::evaluate_node(wide, operands, sizes);
    if (is_float(node->dtype)) {
      values = values.clone(DType::Float64);
      if (largest_finite(values) > (node->dtype == DType::Float16 ? 3e4 : 1e15)) return {};
    }
    if (is_inexact) unit = std::max(unit, rounding_unit(node->dtype));
    if (is_inexact && noise != nullptr) {
      std::uniform_real_distribution error(-rounding_unit(node->dtype), rounding_unit(node->dtype));
      // A sum's error goes with its terms, however small the sum is.
      const double least = node->is_elementwise() ? 0 : largest_finite(values) / 4;
      for (double& value : values_of(values)) {
        if (std::isfinite(value)) value += std::max(std::abs(value), least) * error(*noise);
      }
    }
    all.push_back({values, unit});
  }
  std::vector<Precise> results;
  for (Value result : graph.results()) results.push_back(all[result->id]);
  return results;
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a - b) ? std::abs(a - b) : HUGE_VAL;
}

void expect_near(const cpu::Tensor& actual, const cpu::Tensor& expected, double tolerance, size_t result) {
  const cpu::Tensor wide_actual = actual.clone(DType::Float64);
  const cpu::Tensor wide_expected = expected.clone(DType::Float64);
  ASSERT_EQ(actual.shape(), expected.shape());
  for (int64_t i = 0; i < actual.elements(); ++i) {
    const double got = values_of(wide_actual)[i];
    const double wanted = values_of(wide_expected)[i];
    ASSERT_LE(distance(got, wanted), tolerance)
        << formatted("element {} of result {} is {}, expected {}", i, result, got, wanted);
  }
}

/// What no rounding precedes must be exact. The rest may be off by a few times what noise does to it.
void expect_right(const Case& tested, const Tensors& weights, const Runner& run) {
  constexpr int kNoisyRuns = 3;
  const Graph graph = expanded(tested.graph);
  std::mt19937 noise(1);
  for (const Bindings& sizes : tested.calls) {
    SCOPED_TRACE(testing::PrintToString(sizes));
    const Tensors inputs = fill(tested, graph.inputs(), sizes, noise());
    const Tensors actual = run(inputs, sizes);
    const std::vector<Precise> expected = evaluate_precisely(graph, inputs, weights, sizes, nullptr);
    std::vector<double> tolerances;
    for (const auto& [values, unit] : expected) {
      tolerances.push_back(unit == 0 ? 0 : 4 * unit * std::max(largest_finite(values), 1.0));
    }
    for (int turn = 0; turn < kNoisyRuns; ++turn) {
      const std::vector<Precise> noisy = evaluate_precisely(graph, inputs, weights, sizes, &noise);
      for (size_t i = 0; i < std::min(noisy.size(), expected.size()); ++i) {
        for (int64_t j = 0; expected[i].unit > 0 && j < noisy[i].values.elements(); ++j) {
          const double moved = distance(values_of(noisy[i].values)[j], values_of(expected[i].values)[j]);
          tolerances[i] = std::max(tolerances[i], 8 * moved);
        }
      }
    }
    for (size_t i = 0; i < expected.size(); ++i) expect_near(actual[i], expected[i].values, tolerances[i], i);
  }
}

Tensors run_on_device(Executable& executable, const Graph& graph, const Tensors& inputs, const Bindings& sizes) {
  std::vector<cuda::DeviceMemory> memory;
  std::vector<void*> pointers;
  const auto allocate = [&](Value value) -> cuda::DeviceMemory& {
    pointers.push_back(memory.emplace_back(0, value->elements().evaluate(sizes) * byte_size(value->dtype)).data());
    return memory.back();
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    cuda::DeviceMemory& input = allocate(graph.inputs()[i].value);
    input.upload(inputs[i].data(), input.size());
  }
  for (const auto& [name, output] : graph.outputs()) allocate(output);
  executable.run(
      {std::span(pointers).first(inputs.size()), std::span(pointers).subspan(inputs.size()), sizes, nullptr});
  executable.synchronize();

  Tensors results;
  const auto download = [&](Value value, const cuda::DeviceMemory& from) {
    from.download(results.emplace_back(value->dtype, evaluate(value->shape, sizes)).data(), from.size());
  };
  for (const auto& [name, output] : graph.outputs()) download(output, memory[inputs.size() + results.size()]);
  for (const auto& [input, value] : graph.updates()) download(input, memory[input->as<op::Input>()->index]);
  const Signature signature = graph.signature();
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::vector<std::byte> after(memory[i].size());
    memory[i].download(after.data(), after.size());
    EXPECT_TRUE(signature.inputs[i].updated || after == inputs[i].bytes()) << "input " << i << " has changed";
  }
  return results;
}

}  // namespace

bool rounds(const Node& node) {
  using enum Function;
  if (!is_float(node.dtype)) return false;
  if (node.is<op::Map>()) {
    return std::ranges::none_of(std::array{Neg, Abs, Sign, Floor, Ceil, Round, Trunc, Min, Max, Where},
                                [&](Function function) { return node.is(function); });
  }
  const auto accumulates = [](Reduction reduction) {
    return reduction != Reduction::Min && reduction != Reduction::Max;
  };
  if (const auto* reduce = node.as<op::Reduce>()) return accumulates(reduce->reduction);
  if (const auto* scan = node.as<op::Scan>()) return accumulates(scan->reduction);
  if (const auto* pool = node.as<op::WindowReduce>()) return accumulates(pool->reduction);
  if (const auto* scatter = node.as<op::Scatter>()) return scatter->combine && accumulates(*scatter->combine);
  return node.is<op::MatMul, op::Convolution, op::Softmax, op::Normalize, op::Moments, op::Attention>();
}

Graph optimized(const Graph& graph) {
  Graph copy = remove_dead_nodes(graph);
  optimize(copy);
  return copy;
}

void expect_right_on_host(const Case& tested,
                          const std::function<std::unique_ptr<Executable>(std::span<const WeightData>)>& build) {
  const Graph& graph = tested.graph;
  const Tensors weights = fill(tested, graph.weights(), {}, 0);
  std::vector<WeightData> data;
  for (const cpu::Tensor& weight : weights) data.push_back({weight.data(), false});
  const std::unique_ptr<Executable> executable = build(data);
  expect_right(tested, weights, [&](const Tensors& given, const Bindings& sizes) {
    Tensors inputs;
    Tensors results;
    std::vector<void*> pointers;
    for (const cpu::Tensor& input : given) pointers.push_back(inputs.emplace_back(input.clone()).data());
    for (const auto& [name, output] : graph.outputs()) {
      pointers.push_back(results.emplace_back(output->dtype, evaluate(output->shape, sizes)).data());
    }
    executable->run(
        {std::span(pointers).first(inputs.size()), std::span(pointers).last(results.size()), sizes, nullptr});
    for (const auto& [input, value] : graph.updates()) results.push_back(inputs[input->as<op::Input>()->index]);
    return results;
  });
}

void expect_right_on_cpu(const Case& tested) {
  const Tensors weights = fill(tested, tested.graph.weights(), {}, 0);
  const Graph graph = expanded(optimized(tested.graph));
  expect_right(tested, weights, [&](const Tensors& inputs, const Bindings& sizes) {
    return cpu::evaluate(graph, inputs, weights, sizes);
  });
}

void expect_right_on_cuda(const Case& tested, std::optional<int> capability, std::optional<int> multiprocessors) {
  const Tensors weights = fill(tested, tested.graph.weights(), {}, 0);
  std::vector<WeightData> data;
  for (const cpu::Tensor& weight : weights) data.push_back({weight.data(), false});
  Target target = cuda::device_target(0);
  target.multiprocessors = multiprocessors.value_or(target.multiprocessors);
  const std::unique_ptr<Executable> executable =
      capability && *capability < target.capability
          ? cuda::build(optimized(tested.graph), data, 0, {capability})
          : cuda::load(cuda::compile_program(optimized(tested.graph), target), data, 0);
  expect_right(tested, weights, [&](const Tensors& inputs, const Bindings& sizes) {
    return run_on_device(*executable, tested.graph, inputs, sizes);
  });
}

}  // namespace tensorweld
