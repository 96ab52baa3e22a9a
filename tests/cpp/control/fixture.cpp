#include "control/fixture.h"

#include <fmt/ranges.h>

#include "backend/cpu/executable.h"
#include "backend/cuda/compile.h"
#include "base/error.h"
#include "passes/passes.h"
#include "passes/segments.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

cpu::Tensor tensor_of(DType dtype, const std::vector<int64_t>& shape, const Numbers& values) {
  EXPECT_EQ(cpu::product(shape), std::ssize(values));
  return cpu::Tensor::borrow(DType::Float64, shape, values.data()).clone(dtype);
}

/// A tensor, with a copy on the GPU where the test runs there.
struct Placed {
  cpu::Tensor host;
  cuda::DeviceMemory device;

  void* place(cpu::Tensor tensor, bool on_gpu) {
    host = std::move(tensor);
    if (!on_gpu) return host.data();
    device = cuda::DeviceMemory(0, host.elements() * byte_size(host.dtype()));
    device.upload(host.data(), device.size());
    return device.data();
  }

  Array read() const {
    device.download(host.data(), device.size());
    const cpu::Tensor wide = host.dense(DType::Float64);
    return {host.shape(), {wide.data<double>(), wide.data<double>() + wide.elements()}};
  }
};

}  // namespace

void PrintTo(const Array& array, std::ostream* out) { *out << formatted("{} {}", array.shape, array.values); }

Value ControlTest::weight(Shape shape, const Numbers& values) {
  weights.push_back(tensor_of(DType::Float32, evaluate(shape, {}), values));
  return graph.add_weight("w", DType::Float32, std::move(shape));
}

void ControlTest::build(const std::vector<Value>& outputs) {
  for (Value output : outputs) graph.add_output("y", output);
  std::vector<WeightData> data;
  for (const cpu::Tensor& tensor : weights) data.push_back({tensor.data(), false});
  Segments cut = cut_into_segments(graph);
  const auto build_segment = [&](size_t index, std::span<const WeightData> own) {
    Graph& segment = cut.graphs[index];
    optimize(segment);
    if (GetParam()) return cuda::build(std::move(segment), own, 0);
    return cpu::build(expand_composites(segment, [](const Node&) { return false; }), own);
  };
  executable = load_sequence(cut.sequence, data, GetParam() ? std::optional(0) : std::nullopt, build_segment);
}

std::vector<Array> ControlTest::run(const std::vector<Numbers>& inputs, const Bindings& sizes, void* stream) const {
  const Signature signature = graph.signature();
  std::vector<Placed> given(inputs.size());
  std::vector<Placed> results(signature.outputs.size());
  std::vector<void*> input_pointers;
  std::vector<void*> output_pointers;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = signature.inputs[i];
    input_pointers.push_back(given[i].place(tensor_of(port.dtype, evaluate(port.shape, sizes), inputs[i]), GetParam()));
  }
  const OutputAllocator allocate = [&](size_t i, std::span<const int64_t> shape) {
    return results[i].place(cpu::Tensor(signature.outputs[i].dtype, {shape.begin(), shape.end()}), GetParam());
  };
  for (size_t i = 0; i < results.size(); ++i) {
    const Shape& shape = signature.outputs[i].shape;
    output_pointers.push_back(signature.depends_on_data(shape) ? nullptr : allocate(i, evaluate(shape, sizes)));
  }
  try {
    executable->run({input_pointers, output_pointers, sizes, stream, &allocate});
  } catch (const UserError&) {
    executable->synchronize();
    throw;
  }
  executable->synchronize();
  std::vector<Array> arrays;
  for (const Placed& result : results) arrays.push_back(result.read());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature.inputs[i].updated) arrays.push_back(given[i].read());
  }
  return arrays;
}

std::string ControlTest::error_of(const std::vector<Numbers>& inputs, const Bindings& sizes) const {
  try {
    run(inputs, sizes);
  } catch (const UserError& error) {
    return error.what();
  }
  return "no error";
}

int64_t ControlTest::waits() const {
  return std::ranges::count(executable->summary().steps, "wait", &StepSummary::kernel);
}

INSTANTIATE_TEST_SUITE_P(, ControlTest, testing::Bool(), [](const auto& info) { return info.param ? "cuda" : "cpu"; });

}  // namespace tensorweld
