#include <gtest/gtest.h>

#include "backend/cuda/lower.h"
#include "random/graphs/seeds.h"

namespace tensorweld {
namespace {

TEST(RandomGraphs, KeepTheirResultsThroughThePasses) {
  for_each_seed(300, [](const Case& tested, unsigned) { expect_right_on_cpu(tested); });
}

TEST(RandomGraphs, AreLowered) {
  for_each_seed(1000,
                [](const Case& tested, unsigned seed) { cuda::lower(optimized(tested.graph), target_for(seed)); });
}

TEST(RandomGraphs, AreRightOnCuda) {
  for_each_seed(60, [](const Case& tested, unsigned seed) {
    if (seed % 4 == 3) return expect_right_on_cuda(tested, seed % 8 == 3 ? 75 : 86);
    expect_right_on_cuda(tested, std::nullopt, seed % 2 == 0 ? std::optional(16) : std::nullopt);
  });
}

}  // namespace
}  // namespace tensorweld
