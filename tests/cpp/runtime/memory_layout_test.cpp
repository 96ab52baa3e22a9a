#include "runtime/memory_layout.h"

#include <gtest/gtest.h>

#include <random>

namespace tensorweld {
namespace {

Buffer temporary(int index) { return {Buffer::Space::Temporary, index}; }

/// Step i reads temporary i and writes temporary i + 1.
Plan chain(int steps, const Size& bytes) {
  Plan plan{.temporary_bytes = std::vector(steps + 1, bytes)};
  for (int i = 0; i < steps; ++i) plan.steps.push_back({.arguments = {temporary(i), temporary(i + 1)}});
  return plan;
}

TEST(MemoryLayout, AChainNeedsTwoBuffersOfTheCallsSize) {
  const Plan plan = chain(5, 4 * Size::symbol("n", 1, 1000));
  EXPECT_EQ(lay_out_temporaries(plan, {{"n", 1}}, true).bytes, 2 * 256);
  EXPECT_EQ(lay_out_temporaries(plan, {{"n", 1000}}, true).bytes, 2 * 4096);
  EXPECT_EQ(lay_out_temporaries(plan, {{"n", 1000}}, false).bytes, 6 * 4096);
}

TEST(MemoryLayout, ATensorMapKeepsItsBufferAlive) {
  Plan plan = chain(3, 256);
  plan.steps.back().arguments.emplace_back(TensorMap{.buffer = temporary(0)});
  EXPECT_EQ(lifetimes(plan).at(temporary(0)), (Lifetime{0, 2}));
}

TEST(MemoryLayout, TheStepsOfAWaveShareNoMemory) {
  Plan plan{.temporary_bytes = {256, 256}};
  plan.steps = {{.arguments = {temporary(0)}}, {.arguments = {temporary(1)}}};
  EXPECT_EQ(lay_out_temporaries(plan, {}, true).bytes, 256);
  plan.steps[1].joins_previous = true;
  EXPECT_EQ(lay_out_temporaries(plan, {}, true).bytes, 512);
}

TEST(MemoryLayout, SmallBuffersShareThePlaceOfALargeOne) {
  const MemoryLayout layout =
      lay_out({{temporary(0), 512, {1, 2}}, {temporary(1), 1024, {0, 0}}, {temporary(2), 512, {2, 3}}}, true);
  EXPECT_EQ(layout.bytes, 1024);
}

TEST(MemoryLayout, BuffersThatLiveTogetherNeverOverlap) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<Allocation> allocations;
    for (int i = 0; i < 30; ++i) {
      const int first = below(20);
      allocations.push_back({temporary(i), 1 + below(5000), {first, first + below(6)}});
    }
    const MemoryLayout layout = lay_out(allocations, true);
    for (const Allocation& a : allocations) {
      const int64_t begin = layout.offsets.at(a.buffer);
      ASSERT_EQ(begin % kBufferAlignment, 0);
      ASSERT_LE(begin + a.bytes, layout.bytes);
      for (const Allocation& b : allocations) {
        if (a.buffer == b.buffer || a.lifetime.last < b.lifetime.first || b.lifetime.last < a.lifetime.first) continue;
        const int64_t other = layout.offsets.at(b.buffer);
        ASSERT_TRUE(begin + a.bytes <= other || other + b.bytes <= begin) << "trial " << trial;
      }
    }
  }
}

}  // namespace
}  // namespace tensorweld
