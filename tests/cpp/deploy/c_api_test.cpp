#include "compiler/compiler.h"
#include "deploy/fixture.h"
#include "emulator/select.h"
#include "ops/formula.h"
#include "ops/selection.h"
#include "runtime/driver.h"

namespace tensorweld {

Value DeployTest::weight(Shape shape, Floats values) {
  weights.push_back(std::move(values));
  return graph.add_weight("weight", DType::Float32, std::move(shape));
}

void DeployTest::save_and_load(const std::vector<Value>& results, void* context) {
  for (Value result : results) graph.add_output("y" + std::to_string(graph.outputs().size()), result);
  std::vector<WeightData> data;
  for (const Floats& values : weights) data.push_back({values.data(), false});
  compile(std::move(graph), {}, data, {.placement = choose_placement(GetParam(), {}), .saveable = true}).save(path());
  const tensorweld_options options{sizeof(options), GetParam(), nullptr, context};
  ASSERT_OK(tensorweld_load(path().c_str(), &options, &engine));
  if (is_cuda()) {
    EXPECT_THAT(tensorweld_report(engine), testing::HasSubstr("the kernels are the file's"));
  }
}

namespace {

using ops::Formula;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_P(DeployTest, ListsItsTensorsAndReportsActualSizes) {
  const Formula x(b, graph.add_input("x", DType::Float32, {Size::symbol("batch", 1, 8, 4), 2}));
  save_and_load({b.concat({x * weight({2}, {10, 100}), x}, 0)});
  const tensorweld_tensor_info& in = *tensorweld_input_info(engine, 0);
  EXPECT_STREQ(in.name, "x");
  EXPECT_STREQ(in.axis_names[0], "batch");
  EXPECT_THAT((Sizes{in.dtype, in.rank, in.min_shape[0], in.typical_shape[0], in.max_shape[0]}),
              ElementsAre(TENSORWELD_FLOAT32, 2, 1, 4, 8));
  EXPECT_EQ(tensorweld_output_info(engine, 0)->max_bytes, 16 * 2 * 4);
  EXPECT_EQ(tensorweld_output_info(engine, 1), nullptr);

  const Floats values{1, 2};
  const Sizes shape{1, 2};
  const tensorweld_input input = on_host(values, shape);
  Floats results(5);
  Sizes actual(2);
  tensorweld_output output = on_host(results, actual.data());
  ASSERT_OK(tensorweld_warm_up(engine, &input, 1, nullptr));
  ASSERT_OK(tensorweld_run(engine, &input, 1, &output, 1, nullptr));
  EXPECT_THAT(actual, ElementsAre(2, 2));
  EXPECT_THAT(results, ElementsAre(10, 200, 1, 2, 0));
  ASSERT_OK(tensorweld_output_sizes(engine, &input, 1, &output, 1));
  EXPECT_EQ(output.capacity, 16);
}

TEST_P(DeployTest, BadCallsAreExplained) {
  save_and_load({-Formula(b, graph.add_input("x", DType::Float32, {2}))});
  const Floats values{1, 2};
  const Sizes shape{2};
  Floats results(2);
  const auto error_of = [&](const auto& change) {
    tensorweld_input input = on_host(values, shape);
    tensorweld_output output = on_host(results);
    change(input, output);
    return tensorweld_run(engine, &input, 1, &output, 1, nullptr) == TENSORWELD_OK ? "" : tensorweld_last_error();
  };
  EXPECT_THAT(error_of([](auto& in, auto&) { in.dtype = TENSORWELD_INT32; }), HasSubstr("expected the dtype float32"));
  EXPECT_THAT(error_of([](auto& in, auto&) { in.dtype = 99; }), HasSubstr("expected a tensorweld_dtype"));
  EXPECT_THAT(error_of([](auto& in, auto&) { in.rank = -1; }), HasSubstr("expected the rank 1"));
  EXPECT_THAT(error_of([](auto& in, auto&) { in.shape = nullptr; }), HasSubstr("null pointer"));
  EXPECT_THAT(error_of([](auto& in, auto&) { in.data = nullptr; }), HasSubstr("has no data"));
  EXPECT_THAT(error_of([](auto&, auto& out) { out.capacity = 7; }), HasSubstr("takes 8 bytes"));
  EXPECT_THAT(error_of([&](auto&, auto& out) { out.strides = shape.data(); }), HasSubstr("takes 12 bytes"));
  EXPECT_STREQ(error_of([](auto&, auto&) {}), "");
  EXPECT_THAT(results, ElementsAre(-1, -2));

  EXPECT_EQ(tensorweld_run(nullptr, nullptr, 0, nullptr, 0, nullptr), TENSORWELD_ERROR);
  tensorweld_engine* other = nullptr;
  const tensorweld_options unsized{};
  EXPECT_EQ(tensorweld_load(path().c_str(), &unsized, &other), TENSORWELD_ERROR);
  EXPECT_EQ(tensorweld_load("missing.weld", nullptr, &other), TENSORWELD_ERROR);
  EXPECT_THAT(tensorweld_last_error(), HasSubstr("missing.weld"));
}

TEST_P(DeployTest, ControlFlowAndSizesFromDataSurviveSaving) {
  const Formula x(b, graph.add_input("x", DType::Float32, {Size::symbol("n", 1, 9, 4)}));
  Value factor = weight({}, {2});
  const auto body = [&](Value /*index*/, const std::vector<Value>& carried) -> Builder::Iteration {
    return {nullptr, {b.mul(carried[0], factor)}, {}};
  };
  save_and_load({b.loop(Size(3), nullptr, {ops::masked_select(b, x, x.above(0))}, body)[0]});
  EXPECT_EQ(tensorweld_output_info(engine, 0)->depends_on_data, 1);

  const Floats values{1, -2, 3, -4};
  const Sizes shape{4};
  const tensorweld_input input = on_host(values, shape);
  Floats results(1);
  int64_t count = 0;
  tensorweld_output output = on_host(results, &count);
  EXPECT_EQ(tensorweld_run(engine, &input, 1, &output, 1, nullptr), TENSORWELD_OUTPUT_TOO_SMALL);
  results.resize(count);
  output = on_host(results, &count);
  ASSERT_OK(tensorweld_run(engine, &input, 1, &output, 1, nullptr));
  EXPECT_THAT(results, ElementsAre(8, 24));
  ASSERT_OK(tensorweld_output_sizes(engine, &input, 1, &output, 1));
  EXPECT_THAT(count, testing::AllOf(testing::Ge(4), testing::Le(9)));
}

INSTANTIATE_TEST_SUITE_P(Backends, DeployTest, testing::Values("cpu", "cuda"));

class GpuDeployTest : public DeployTest {};

TEST_P(GpuDeployTest, StridedDeviceAndPinnedBuffersOnTheCallersStreamAndContext) {
  const cuda::Context context = cuda::primary_context(0);
  save_and_load({Formula(b, graph.add_input("x", DType::Float32, {2, 3})) * 2}, context);
  const cuda::ContextScope current(context);
  const auto stream = cuda::create(cuda::driver().create_stream, cuda::kStreamNonBlocking);
  const Floats values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  cuda::DeviceMemory on_gpu(0, 40);
  on_gpu.upload(values.data(), 40);
  void* memory = nullptr;
  cuda::driver().allocate_host(&memory, 40, 0);
  const cuda::Owned<uint32_t*> pinned(static_cast<uint32_t*>(memory));
  const std::span results(static_cast<float*>(memory), 10);

  const Sizes shape{2, 3};
  const Sizes padded{4, 1};
  // Padded rows, a transpose, a broadcast and a reversal, each from a misaligned address.
  for (const Sizes& strides : {Sizes{5, 1}, Sizes{1, 2}, Sizes{0, 3}, Sizes{-1, 1}}) {
    std::ranges::fill(results, -1);
    const tensorweld_input input{
        static_cast<float*>(on_gpu.data()) + 1, TENSORWELD_DEVICE, TENSORWELD_FLOAT32, 2, shape.data(), strides.data()};
    const tensorweld_output output{memory, TENSORWELD_PINNED, 40, nullptr, padded.data()};
    ASSERT_OK(tensorweld_run(engine, &input, 1, &output, 1, stream.get()));
    // The emulator does work only when it is waited for.
    if (emulator::is_selected()) {
      EXPECT_EQ(results[0], -1);
    }
    cuda::driver().synchronize_stream(stream.get());
    for (int row = 0; row < 2; ++row) {
      for (int i = 0; i < 3; ++i) EXPECT_EQ(results[4 * row + i], 2 * values[1 + row * strides[0] + i * strides[1]]);
    }
    EXPECT_EQ(results[3], -1);
  }
}

TEST_P(GpuDeployTest, ACustomKernelSurvivesSaving) {
  op::Custom kernel{
      .kernel = "scale",
      .source = "__global__ void scale(const float* x, float* y, float by) { y[threadIdx.x] = x[threadIdx.x] * by; }",
      .grid = {1, 1, 1},
      .threads = 2,
      .scalars = {1.5},
      .results = {{"y", DType::Float32, {2}}}};
  save_and_load(b.custom(std::move(kernel), {graph.add_input("x", DType::Float32, {2})}));
  const Floats values{2, 4};
  const Sizes shape{2};
  Floats results(2);
  const tensorweld_input input = on_host(values, shape);
  const tensorweld_output output = on_host(results);
  ASSERT_OK(tensorweld_run(engine, &input, 1, &output, 1, nullptr));
  EXPECT_THAT(results, ElementsAre(3, 6));
}

INSTANTIATE_TEST_SUITE_P(Backends, GpuDeployTest, testing::Values("cuda"));

}  // namespace
}  // namespace tensorweld
