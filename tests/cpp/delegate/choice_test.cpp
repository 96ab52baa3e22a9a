// Choosing, checking and caching, with a delegate written as a user would.
#include <gmock/gmock.h>

#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/cache.h"
#include "base/private_files.h"
#include "compiler/compiler.h"
#include "formats/onnx.h"
#include "ops/builder.h"
#include "tensorweld/delegate.h"
#include "tensorweld/load.h"

namespace tensorweld {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Runs only the graph of `compile_scaling`. What it saves is the factor, which it reads from the ONNX model.
class Scaler final : public Delegate {
 public:
  std::string name() const override { return "scaler"; }
  std::string open(Device /*device*/) override { return version; }

  std::unique_ptr<DelegateSession> build(const DelegateModel& model) override {
    if (refuses) throw Error("the scaler refuses");
    ++builds;
    const onnx::Model parsed = onnx::read_model({model.onnx, nullptr});
    return load(model, std::ranges::find(parsed.graph.initializers, "factor", &onnx::Tensor::name)->data.view());
  }
  std::unique_ptr<DelegateSession> load(const DelegateModel& /*model*/, std::span<const std::byte> saved) override {
    return std::make_unique<Session>(*this, saved);
  }

  std::string version = "1";
  bool refuses = false;
  float error = 0;
  std::chrono::milliseconds delay{0};
  int builds = 0;

 private:
  struct Session final : DelegateSession {
    Session(const Scaler& scaler, std::span<const std::byte> bytes)
        : scaler(scaler), saved(bytes.begin(), bytes.end()) {}
    std::string description() const override { return "a loop"; }
    std::vector<std::byte> save() const override { return saved; }
    void run(const DelegateCall& call) override {
      float factor = 0;
      std::memcpy(&factor, saved.data(), sizeof(factor));
      std::this_thread::sleep_for(scaler.delay);
      for (int64_t i = 0; i < call.inputs[0].shape[0]; ++i) {
        static_cast<float*>(call.outputs[0].data)[i] =
            static_cast<float*>(call.inputs[0].data)[i] * factor + scaler.error;
      }
    }

    const Scaler& scaler;
    std::vector<std::byte> saved;
  };
};

/// `factor * x`, by a detour that costs the evaluator far more than the scaler.
Engine compile_scaling(const char* backend, float factor, int64_t count = 4) {
  Graph graph;
  Builder b(graph);
  Value x = b.mul(graph.add_input("x", DType::Float32, {count}), graph.add_weight("factor", DType::Float32, {}));
  for (int i = 0; i < 200; ++i) x = b.map(Function::Min, {x, b.add(x, b.scalar(1.0 + i, DType::Float32))});
  graph.add_output("y", x);
  alignas(Engine::kAlignment) const float weight = factor;
  return compile(std::move(graph), {}, std::array{WeightData{&weight, false}},
                 {.placement = choose_placement(backend, Device()), .saveable = true});
}

float last_result(Engine engine) {
  const std::vector<int64_t> shape = *engine.inputs()[0].fixed_shape;
  std::vector<float> x(shape[0], 2);
  std::vector<float> y(shape[0]);
  engine.run(std::array{TensorView{x.data(), DType::Float32, shape}},
             std::array{TensorView{y.data(), DType::Float32, shape}});
  return y.back();
}

class Delegating : public testing::Test {
 protected:
  Delegating() {
    setenv("TENSORWELD_CACHE_DIR", folder.path().c_str(), 1);
    setenv("ORT_DYLIB_PATH", folder.path().c_str(), 1);
    register_delegate(scaler);
  }
  ~Delegating() override { unsetenv("ORT_DYLIB_PATH"); }

  TemporaryFolder folder;
  std::shared_ptr<Scaler> scaler = std::make_shared<Scaler>();
};

TEST_F(Delegating, CachesByWeightsShapesAndVersion) {
  EXPECT_EQ(last_result(compile_scaling("scaler", 3)), 6);
  EXPECT_EQ(last_result(compile_scaling("scaler", 3)), 6);
  EXPECT_EQ(scaler->builds, 1);
  EXPECT_EQ(last_result(compile_scaling("scaler", 5)), 10);
  EXPECT_EQ(last_result(compile_scaling("scaler", 5, 8)), 10);
  scaler->version = "2";
  EXPECT_EQ(last_result(compile_scaling("scaler", 5, 8)), 10);
  EXPECT_EQ(scaler->builds, 4);
}

TEST_F(Delegating, RebuildsADamagedEngine) {
  compile_scaling("scaler", 3);
  std::filesystem::resize_file(Cache().entries().at(0).file, 9);
  EXPECT_EQ(last_result(compile_scaling("scaler", 3)), 6);
  EXPECT_EQ(scaler->builds, 2);
}

TEST_F(Delegating, LoadsItsEngineFromAFile) {
  const std::filesystem::path file = folder.path() / "model.weld";
  compile_scaling("scaler", 3).save(file);
  Cache().clear();
  EXPECT_EQ(last_result(load(file, {.backend = "scaler"})), 6);
  EXPECT_EQ(last_result(load(file, {.backend = "cpu"})), 6);
  EXPECT_EQ(scaler->builds, 1);
  EXPECT_EQ(last_result(load(file, {.backend = "scaler", .rebuild = true})), 6);
  EXPECT_EQ(scaler->builds, 2);
}

TEST_F(Delegating, NeverFallsBackFromANamedBackEnd) {
  scaler->refuses = true;
  EXPECT_THAT([] { compile_scaling("scaler", 3); }, ThrowsMessage<Error>(HasSubstr("the scaler refuses")));
  EXPECT_THAT([] { compile_scaling("onnxruntime", 3); }, ThrowsMessage<Error>(HasSubstr("ONNX Runtime")));
  EXPECT_THAT([] { compile_scaling("scalar", 3); }, ThrowsMessage<Error>(HasSubstr("'scaler'")));
}

TEST_F(Delegating, AutoSaysWhatItPassedOverAndBuildsNoSecond) {
  const Report report = compile_scaling("auto", 3).report();
  EXPECT_EQ(report.backend, "cpu");
  EXPECT_THAT(report.reason, HasSubstr("onnxruntime is passed over"));
  EXPECT_EQ(scaler->builds, 0);
}

TEST_F(Delegating, AutoRemembersTheFastestForThatGraph) {
  EXPECT_THAT(compile_scaling("fastest", 3).report().reason, HasSubstr("the fastest of cpu"));
  Engine engine = compile_scaling("auto", 5);
  EXPECT_EQ(engine.backend(), "scaler");
  EXPECT_EQ(last_result(std::move(engine)), 10);
  EXPECT_EQ(compile_scaling("auto", 3, 8).backend(), "cpu");
  scaler->refuses = true;
  EXPECT_EQ(compile_scaling("auto", 7).backend(), "cpu");
}

TEST_F(Delegating, FastestRejectsTheSlowAndTheWrong) {
  scaler->delay = std::chrono::milliseconds(100);
  EXPECT_EQ(compile_scaling("fastest", 3).backend(), "cpu");
  scaler->delay = {};
  scaler->error = 1;
  const Report report = compile_scaling("fastest", 3).report();
  EXPECT_EQ(report.backend, "cpu");
  EXPECT_THAT(report.reason, HasSubstr("departs from"));
}

}  // namespace
}  // namespace tensorweld
