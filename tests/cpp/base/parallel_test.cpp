#include "base/parallel.h"

#include <gmock/gmock.h>

#include <stdexcept>
#include <thread>
#include <vector>

namespace tensorweld {
namespace {

TEST(ParallelFor, NestedCallsFromSeveralThreadsVisitEachIndexOnce) {
  constexpr int64_t kSide = 50;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      std::vector<int> visits(kSide * kSide);
      parallel_for(kSide, [&](int64_t i) { parallel_for(kSide, [&](int64_t j) { ++visits[i * kSide + j]; }); });
      EXPECT_THAT(visits, testing::Each(1));
    });
  }
}

TEST(ParallelFor, RethrowsAndStaysUsable) {
  const auto fail_once = [](int64_t index) {
    if (index == 37) throw std::range_error("thirty-seven");
  };
  EXPECT_THROW(parallel_for(100, fail_once), std::range_error);
  EXPECT_NO_THROW(parallel_for(37, fail_once));
}

}  // namespace
}  // namespace tensorweld
