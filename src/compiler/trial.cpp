#include "compiler/trial.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include "base/error.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kFewestCalls = 3;
constexpr size_t kMostCalls = 50;
constexpr auto kTimeBudget = std::chrono::milliseconds(200);

std::span<double> values_of(const cpu::Tensor& wide) {
  return {wide.data<double>(), static_cast<size_t>(wide.elements())};
}

/// Floats are random. Integers are 0, which is an index into any table, and masks hide nothing.
cpu::Tensor made_up(const Port& port, const Bindings& sizes, std::mt19937& random) {
  const cpu::Tensor wide(DType::Float64, evaluate(port.shape, sizes));
  std::uniform_real_distribution uniform(0.0, 1.0);
  std::ranges::generate(values_of(wide), [&] {
    return is_float(port.dtype) ? uniform(random) : port.dtype == DType::Bool ? 1.0 : 0.0;
  });
  return wide.clone(port.dtype);
}

/// The relative L2 error of floats, and the share of integers that differ: rounding may move an argmax.
double disagreement(const cpu::Tensor& actual, const cpu::Tensor& expected) {
  if (actual.shape() != expected.shape()) return HUGE_VAL;
  const cpu::Tensor wide_actual = actual.clone(DType::Float64);
  const cpu::Tensor wide_expected = expected.clone(DType::Float64);
  double error = 0;
  double norm = 0;
  for (int64_t i = 0; i < actual.elements(); ++i) {
    const double got = values_of(wide_actual)[i];
    const double wanted = values_of(wide_expected)[i];
    const bool is_same = got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (!is_same) error += is_float(actual.dtype()) ? (got - wanted) * (got - wanted) : 1;
    norm += !is_float(actual.dtype()) ? 1 : std::isfinite(wanted) ? wanted * wanted : 0;
  }
  if (error == 0) return 0;
  return is_float(actual.dtype()) ? std::sqrt(error / norm) : error / norm;
}

double tolerance_for(const Graph& graph) {
  const auto has = [&](auto predicate) { return std::ranges::any_of(graph.nodes(), predicate, &Node::dtype); };
  if (has([](DType dtype) { return dtype == DType::BFloat16 || dtype == DType::Float8; })) return 1e-1;
  // A float32 model may have leave to use TF32.
  return has(is_narrow_float) ? 2e-2 : 5e-3;
}

/// A tensor on the host, and its twin on the GPU where that is the device.
struct Mirrored {
  Mirrored() = default;
  Mirrored(cpu::Tensor tensor, Device device) : host(std::move(tensor)) {
    if (device.is_cuda()) gpu = cuda::DeviceMemory(device.index, host.elements() * byte_size(host.dtype()));
  }
  void* data() const { return gpu.size() != 0 ? gpu.data() : host.data(); }
  cpu::Tensor copy() const {
    gpu.download(host.data(), gpu.size());
    return host.clone();
  }

  cpu::Tensor host;
  cuda::DeviceMemory gpu;
};

}  // namespace

Trial::Trial(const Graph& graph, Device device)
    : signature_(graph.signature()), device_(device), tolerance_(tolerance_for(graph)) {
  std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a choice should repeat.
  for (const Port& port : signature_.inputs) {
    for (const Size& size : port.shape) {
      for (const Size& symbol : size.symbols()) sizes_[symbol.to_string()] = symbol.typical();
    }
    inputs_.push_back(made_up(port, sizes_, random));
  }
}

double Trial::microseconds(Executable& executable) {
  std::vector<Mirrored> inputs;
  std::vector<void*> input_addresses;
  for (const cpu::Tensor& input : inputs_) {
    Mirrored& own = inputs.emplace_back(input.clone(), device_);
    own.gpu.upload(input.data(), own.gpu.size());
    input_addresses.push_back(own.data());
  }
  std::vector<Mirrored> outputs(signature_.outputs.size());
  const OutputAllocator allocate = [&](size_t index, std::span<const int64_t> shape) {
    const cpu::Dims dims(shape.begin(), shape.end());
    Mirrored& output = outputs[index];
    if (output.host.is_borrowed() || output.host.shape() != dims)
      output = {{signature_.outputs[index].dtype, dims}, device_};
    return output.data();
  };
  std::vector<void*> output_addresses;
  for (const Port& port : signature_.outputs) {
    const size_t index = output_addresses.size();
    output_addresses.push_back(signature_.depends_on_data(port.shape) ? nullptr
                                                                      : allocate(index, evaluate(port.shape, sizes_)));
  }
  const auto timed_call = [&] {
    const auto start = Clock::now();
    executable.run({input_addresses, output_addresses, sizes_, nullptr, &allocate});
    executable.synchronize();
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  };

  timed_call();
  std::vector<cpu::Tensor> results;
  for (const Mirrored& output : outputs) results.push_back(output.copy());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature_.inputs[i].updated) results.push_back(inputs[i].copy());
  }
  if (!expected_) expected_ = results;
  for (size_t i = 0; i < results.size(); ++i) {
    const double error = disagreement(results[i], (*expected_)[i]);
    if (!(error <= tolerance_)) throw UserError("its result {} departs from our own back end's by {:.2g}", i, error);
  }

  std::vector<double> times;
  const auto deadline = Clock::now() + kTimeBudget;
  while (times.size() < kFewestCalls || (times.size() < kMostCalls && Clock::now() < deadline))
    times.push_back(timed_call());
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace tensorweld
