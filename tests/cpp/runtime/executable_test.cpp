#include <cstring>
#include <thread>

#include "runtime/driver.h"
#include "runtime/programs.h"

namespace tensorweld::cuda {
namespace {

using emulator::driver_calls;
using testing::Each;
using testing::ElementsAre;
using Floats = std::vector<float>;

constexpr int kThreads = 64;
constexpr int kSteps = 4;
constexpr const char* kPatch = "cuGraphExecKernelNodeSetParams_v2";
constexpr const char* kInstantiate = "cuGraphInstantiateWithFlags";

const Buffer kInput{Space::Input};
const Buffer kOutput{Space::Output};

Kernel add_kernel() {
  return kernel("add", kThreads, "const float* x, float* y, int64_t count, int64_t amount", R"(
    wait_for_dependencies();
    launch_dependents();
    const int i = block_x() * 64 + thread_index();
    if (i < count) y[i] = x[i] + amount;)");
}

Step add(Buffer from, Buffer to, const Size& count, const Size& amount) {
  return {0, {ceil_div(count, kThreads), 1, 1}, {from, to, count, amount}, {"add"}};
}

Program empty_program(const Size& count) {
  return {.signature = {.inputs = {{"x", DType::Float32, {count}}}, .outputs = {{"y", DType::Float32, {count}}}},
          .kernels = {add_kernel()}};
}

/// Adds 1 in each of kSteps steps.
Program chain(const Size& count) {
  Program program = empty_program(count);
  program.call.temporary_bytes.assign(kSteps - 1, 4 * count);
  for (int i = 0; i < kSteps; ++i) {
    program.call.steps.push_back(add(i == 0 ? kInput : Buffer{Space::Temporary, i - 1},
                                     i == kSteps - 1 ? kOutput : Buffer{Space::Temporary, i}, count, 1));
  }
  return program;
}

Size varying() { return Size::symbol("n", 0, 1 << 20, 100); }
Tensors filled(size_t count, float value) { return {Floats(count, value), count}; }

std::vector<Tensors> numbered(int sets, size_t count) {
  std::vector<Tensors> tensors;
  for (int i = 0; i < sets; ++i) tensors.push_back(filled(count, static_cast<float>(10 * i)));
  return tensors;
}

void expect_chained(const std::vector<Tensors>& tensors) {
  for (const Tensors& each : tensors) {
    Floats expected = to_host(each.input);
    for (float& value : expected) value += kSteps;
    EXPECT_EQ(to_host(each.output), expected);
  }
}

TEST(Executable, TellsAKernelWhetherTheLaunchBeforeItIsOfItsWave) {
  const Size count = varying();
  Program program = empty_program(count);
  program.kernels = {
      kernel("tell", 1, "float* y, int64_t place, int64_t joins", "wait_for_dependencies(); y[place] = joins;")};
  const auto step = [](int place, const Size& blocks, bool joins) {
    return Step{0, {blocks, 1, 1}, {kOutput, Size(place)}, {"tell"}, joins};
  };
  // The second wave's first step runs only for more than four elements.
  program.call.steps = {step(0, 1, false), step(1, 1, true), step(4, count - 4, false), step(2, 1, true),
                        step(3, 1, true)};
  const auto executable = compile_and_load(program);
  for (const Floats& expected : {Floats{0, 1, 0, 1}, Floats{0, 1, 1, 1, 0}}) {
    Tensors tensors = filled(expected.size(), 0);
    executable->run(tensors.call());
    EXPECT_EQ(to_host(tensors.output), expected);
  }
}

class Streams : public testing::Test {
 protected:
  static Owned<Stream> new_stream() { return create(driver().create_stream, kStreamNonBlocking); }

 private:
  ContextScope context_{primary_context(0)};
};

TEST(Device, IsDescribed) {
  ASSERT_GE(device_count(), 1);
  EXPECT_EQ(unavailable_reason(), "");
  EXPECT_GE(device_target(0).shared_bytes_per_multiprocessor, device_target(0).shared_bytes_per_block);
  EXPECT_USER_ERROR(device_target(device_count()), "there is no device cuda:");
}

TEST(Device, OutOfMemorySaysHowMuchWasNeeded) {
  EXPECT_USER_ERROR(DeviceMemory(0, size_t{1} << 40), "cuda:0 is out of memory: 1048576.0 MiB are needed");
}

TEST(Executable, GivesTheSameResultsWithEveryOption) {
  for (const RuntimeOptions options : {RuntimeOptions{}, {false, false, 1}}) {
    const auto executable = compile_and_load(chain(100), {}, options);
    std::vector<Tensors> tensors = numbered(40, 100);
    for (Tensors& each : tensors) executable->run(each.call());
    expect_chained(tensors);
    EXPECT_EQ(executable->summary().arena_bytes, (options.reuse_memory ? 2 : 3) * 512);
  }
}

TEST(Executable, LeavesTheThreadWithoutAContext) {
  const auto executable = compile_and_load(chain(8));
  Tensors tensors = filled(8, 1);
  std::thread([&] {
    executable->run(tensors.call());
    Context current = primary_context(0);
    driver().get_current_context(&current);
    EXPECT_EQ(current, nullptr);
  }).join();
  EXPECT_THAT(to_host(tensors.output), Each(1 + kSteps));
}

TEST_F(Streams, ARepeatedCallOnlyChecksTheContextAndLaunches) {
  REQUIRE_EMULATOR();
  const auto executable = compile_and_load(chain(8));
  Tensors tensors = filled(8, 1);
  executable->run(tensors.call());
  const int64_t before = driver_calls();
  executable->run(tensors.call());
  EXPECT_EQ(driver_calls() - before, 2);
  executable->synchronize();
}

TEST(Executable, PatchesOnlyTheNodesWhoseAddressesChanged) {
  REQUIRE_EMULATOR();
  const auto executable = compile_and_load(chain(8));
  Tensors tensors = filled(8, 1);
  executable->run(tensors.call());
  const DeviceMemory first_output = std::exchange(tensors.output, DeviceMemory(0, 32));
  const int64_t before = driver_calls(kPatch);
  executable->run(tensors.call());
  EXPECT_EQ(driver_calls(kPatch) - before, 1);
  EXPECT_THAT(to_host(first_output), Each(1 + kSteps));
  EXPECT_THAT(to_host(tensors.output), Each(1 + kSteps));
}

TEST(Executable, StopsPatchingWhenAddressesRecur) {
  REQUIRE_EMULATOR();
  const auto executable = compile_and_load(chain(8));
  std::vector<Tensors> tensors = numbered(3, 8);
  const int64_t instantiations = driver_calls(kInstantiate);
  for (int call = 0; call < 15; ++call) executable->run(tensors[call % 3].call());
  const int64_t patches = driver_calls(kPatch);
  for (int call = 0; call < 15; ++call) executable->run(tensors[call % 3].call());
  EXPECT_EQ(driver_calls(kPatch), patches);
  EXPECT_EQ(driver_calls(kInstantiate) - instantiations, 3);
  expect_chained(tensors);
}

TEST(Executable, StopsInstantiatingWhenAddressesNeverRecur) {
  REQUIRE_EMULATOR();
  const auto executable = compile_and_load(chain(8));
  std::vector<Tensors> tensors = numbered(100, 8);
  const int64_t before = driver_calls(kInstantiate);
  for (Tensors& each : tensors) executable->run(each.call());
  EXPECT_EQ(driver_calls(kInstantiate) - before, RuntimeOptions{}.graphs_per_shape);
  expect_chained(tensors);
}

TEST(Executable, TakesSizesThatGrowShrinkAndVanish) {
  const auto executable = compile_and_load(chain(varying()));
  std::vector<Tensors> tensors;
  for (const size_t count : {0, 1, 100, 5000, 0, 100, 1, 70000}) tensors.push_back(filled(count, count));
  for (Tensors& each : tensors) executable->run(each.call());
  expect_chained(tensors);
}

TEST(Executable, KeepsTheGraphsOfRecentSizesOnly) {
  REQUIRE_EMULATOR();
  const auto executable = compile_and_load(chain(varying()));
  Tensors tensors = filled(200, 1);
  const auto instantiates = [&](int count) {
    const int64_t before = driver_calls(kInstantiate);
    tensors.sizes["n"] = count;
    executable->run(tensors.call());
    return driver_calls(kInstantiate) > before;
  };
  for (int count = 200; count > 0; --count) EXPECT_TRUE(instantiates(count));
  EXPECT_FALSE(instantiates(50));
  EXPECT_TRUE(instantiates(200));
  executable->synchronize();
}

TEST(Executable, StaysUsableWhenAnArenaDoesNotFit) {
  Program program = chain(varying());
  program.call.temporary_bytes[0] = 4 * varying() * varying() * varying();
  const auto executable = compile_and_load(program);
  Tensors small = filled(8, 1);
  Tensors large = filled(10000, 1);
  EXPECT_USER_ERROR(executable->run(large.call()), "out of memory");
  executable->run(small.call());
  EXPECT_THAT(to_host(small.output), Each(1 + kSteps));
}

TEST(Executable, PreparesWeightsOnceAndKeepsOnlyWhatCallsNeed) {
  constexpr int kCount = 64;
  Program program = empty_program(kCount);
  program.signature.weights.assign(3, {"w", DType::Float32, {kCount}});
  program.signature.outputs[0].shape = {4};
  program.constants.emplace_back(4 * kCount);
  std::memcpy(program.constants[0].data(), Floats(kCount, 7).data(), program.constants[0].size());
  program.prepared_bytes.assign(2, int64_t{4} * kCount);
  const Buffer scratch{Space::Temporary};
  program.preparation = {{add({Space::Weight, 0}, scratch, kCount, 1), add(scratch, {Space::Prepared, 0}, kCount, 1),
                          add({Space::Weight, 1}, {Space::Prepared, 1}, kCount, 1)},
                         {4 * kCount}};
  program.kernels.push_back(kernel("collect", 32, "float* a, float* b, float* c, float* d, float* y",
                                   "y[0] = a[63]; y[1] = b[63]; y[2] = c[63]; y[3] = d[63];"));
  program.call.steps = {{1,
                         {1, 1, 1},
                         {Buffer{Space::Prepared, 0}, Buffer{Space::Prepared, 1}, Buffer{Space::Weight, 2},
                          Buffer{Space::Constant}, kOutput}}};

  for (const bool on_gpu : {false, true}) {
    Tensors tensors(Floats(kCount), 4);
    const int64_t before = emulator::is_selected() ? emulator::allocated_bytes() : 0;
    std::unique_ptr<Executable> executable;
    {
      const std::vector<Floats> values = {Floats(kCount, 10), Floats(kCount, 20), Floats(kCount, 30)};
      std::vector<DeviceMemory> copies;
      std::vector<WeightData> weights;
      for (const Floats& each : values) {
        weights.push_back({on_gpu ? copies.emplace_back(to_device(each)).data() : each.data(), on_gpu});
      }
      executable = compile_and_load(program, weights);
    }
    executable->run(tensors.call());
    EXPECT_THAT(to_host(tensors.output), ElementsAre(12, 21, 30, 7));
    EXPECT_EQ(executable->summary().weight_bytes, 4 * 4 * kCount);
    if (emulator::is_selected()) {
      EXPECT_EQ(emulator::allocated_bytes() - before, 4 * 4 * kCount);
    }
  }
}

TEST(Executable, RaisesAFaultOnceAndGoesOn) {
  Program program = empty_program(1);
  program.faults = {"never", "an index is negative"};
  program.kernels = {kernel("check", 32, "const float* x, uint32_t* fault", "if (*x < 0) *fault = 2;")};
  program.call.steps = {{0, {1, 1, 1}, {kInput, Buffer{Space::Fault}}}};
  const auto executable = compile_and_load(program);
  Tensors good = filled(1, 1);
  Tensors bad = filled(1, -1);

  executable->run(bad.call());
  EXPECT_USER_ERROR(executable->synchronize(), "an index is negative");
  executable->run(bad.call());
  to_host(bad.output);
  EXPECT_USER_ERROR(executable->run(good.call()), "an index is negative");
  executable->run(good.call());
  EXPECT_NO_THROW(executable->synchronize());
}

TEST(Executable, ProfilesEachStepAndUpdatesStateOnce) {
  constexpr int kLarge = 1 << 16;
  Program program = empty_program(kLarge);
  program.signature.inputs[0].updated = true;
  program.call.steps = {add(kInput, kInput, 1, 1), add(kInput, kOutput, 0, 0), add(kInput, kOutput, kLarge, 0)};
  const auto executable = compile_and_load(program);
  Tensors tensors = filled(kLarge, 0);
  EXPECT_THAT(executable->profile(tensors.call()), ElementsAre(testing::Gt(0), 0, testing::Gt(0)));
  EXPECT_EQ(to_host(tensors.input)[0], 1);
  EXPECT_EQ(to_host(tensors.output)[0], 1);
}

TEST_F(Streams, DestructionWaitsForCalls) {
  const Owned<Stream> stream = new_stream();
  Tensors tensors = filled(100, 1);
  compile_and_load(chain(100))->run(tensors.call(stream.get()));
  EXPECT_THAT(to_host(tensors.output), Each(1 + kSteps));
}

TEST_F(Streams, CallsOnShortLivedStreamsDoNotMeet) {
  const auto executable = compile_and_load(chain(100));
  std::vector<Tensors> tensors = numbered(20, 100);
  const int64_t before = emulator::is_selected() ? emulator::allocated_bytes() : 0;
  for (Tensors& each : tensors) executable->run(each.call(new_stream().get()));
  executable->synchronize();
  expect_chained(tensors);
  if (emulator::is_selected()) {
    EXPECT_LE(emulator::allocated_bytes() - before, 5 * executable->summary().arena_bytes);
  }
}

TEST_F(Streams, ThreadsCallAtOnce) {
  const auto executable = compile_and_load(chain(varying()));
  std::vector<std::vector<Tensors>> tensors;
  std::vector<Owned<Stream>> streams;
  for (int i = 0; i < 8; ++i) {
    tensors.push_back(numbered(30, 50 + 100 * i));
    streams.push_back(i < 2 ? nullptr : new_stream());
  }
  {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < tensors.size(); ++i) {
      threads.emplace_back([&, i] {
        for (Tensors& each : tensors[i]) executable->run(each.call(streams[i].get()));
      });
    }
  }
  executable->synchronize();
  std::ranges::for_each(tensors, expect_chained);
}

TEST_F(Streams, ACapturedCallReplaysBesideOthers) {
  const auto executable = compile_and_load(chain(100));
  std::vector<Tensors> tensors = numbered(2, 100);
  const Owned<Stream> stream = new_stream();
  constexpr CaptureMode kGlobal{0};
  driver().begin_capture(stream.get(), kGlobal);
  executable->run(tensors[0].call(stream.get()));
  GraphTemplate captured = nullptr;
  driver().end_capture(stream.get(), &captured);
  const Owned<GraphExec> graph = create(driver().instantiate_graph, Owned<GraphTemplate>(captured).get(), 0);

  for (const float value : {3.F, 4.F}) {
    tensors[0].input.upload(Floats(100, value).data(), 400);
    driver().launch_graph(graph.get(), nullptr);
    executable->run(tensors[1].call(stream.get()));
    executable->synchronize();
    expect_chained(tensors);
  }
}

}  // namespace
}  // namespace tensorweld::cuda
