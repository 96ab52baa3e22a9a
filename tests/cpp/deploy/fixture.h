#pragma once

#include <gmock/gmock.h>

#include "base/private_files.h"
#include "emulator/support.h"
#include "ops/builder.h"
#include "runtime/cuda_device.h"
#include "tensorweld/c_api.h"

namespace tensorweld {

using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;

/// Saves `graph` as an engine file, and opens that through the C interface on the back end that is the parameter.
class DeployTest : public testing::TestWithParam<const char*> {
 protected:
  ~DeployTest() override { tensorweld_destroy(engine); }

  Value weight(Shape shape, Floats values);
  void save_and_load(const std::vector<Value>& results, void* context = nullptr);
  bool is_cuda() const { return std::string_view(GetParam()) == "cuda"; }
  std::string path() const { return (folder.path() / "model.weld").string(); }

  Graph graph;
  Builder b{graph};
  std::vector<Floats> weights;
  TemporaryFolder folder;
  tensorweld_engine* engine = nullptr;
};

inline tensorweld_input on_host(const Floats& values, const Sizes& shape) {
  return {values.data(), TENSORWELD_HOST, TENSORWELD_FLOAT32, static_cast<int32_t>(shape.size()),
          shape.data(),  nullptr};
}

inline tensorweld_output on_host(Floats& values, int64_t* shape = nullptr) {
  return {values.data(), TENSORWELD_HOST, values.size() * sizeof(float), shape, nullptr};
}

#define ASSERT_OK(call) ASSERT_EQ(call, TENSORWELD_OK) << tensorweld_last_error()

}  // namespace tensorweld
