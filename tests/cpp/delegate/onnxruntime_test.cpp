// The export and the ONNX Runtime delegate, on the graphs that our own back ends are held to.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/library.h"
#include "compiler/backends.h"
#include "compiler/delegation.h"
#include "random/graphs/seeds.h"

namespace tensorweld {
namespace {

TEST(RandomGraphs, AreRightOnOnnxRuntime) {
  add_library_root(TW_SITE_PACKAGES);
  try {
    open_backend("onnxruntime", {});
  } catch (const UserError& error) {
    GTEST_SKIP() << error.what();
  }
  int graphs = 0;
  int refused = 0;
  for_each_seed(300, [&](const Case& tested, unsigned) {
    ++graphs;
    try {
      expect_right_on_host(tested, [&](std::span<const WeightData> weights) {
        return build_delegated(tested.graph, weights, {choose_placement("onnxruntime", Device())});
      });
    } catch (const UserError& error) {
      // ONNX Runtime lacks some kernels for float64. Unlike a model, a random graph may have a size that no input has.
      const auto is_double = [](Value node) { return node->dtype == DType::Float64; };
      const bool lacks_kernel = std::strstr(error.what(), "Could not find an implementation") != nullptr &&
                                std::ranges::any_of(tested.graph.nodes(), is_double);
      if (!lacks_kernel && std::strstr(error.what(), "cannot be told from the shapes") == nullptr) throw;
      ++refused;
    }
  });
  EXPECT_LE(refused, 1 + graphs / 20);
}

}  // namespace
}  // namespace tensorweld
