#include "backend/cpu/executable.h"

#include <array>
#include <thread>

#include "cpu/fixture.h"

namespace tensorweld::cpu {
namespace {

using Floats = std::vector<float>;

void call(Executable& executable, const std::vector<void*>& inputs, const std::vector<void*>& outputs,
          const Bindings& sizes = {}) {
  executable.run({inputs, outputs, sizes, nullptr});
}

TEST_F(CpuTest, WeightsAreCopiedAndPreparedOnce) {
  Value x = graph.add_input("x", DType::Float32, {2});
  Value w = graph.add_weight("w", DType::Float32, {2});
  Value sum = b.add(x, w);
  graph.add_output("y", b.add(sum, b.mul(w, w)));
  graph.add_output("w", w);
  Floats weight = {2, 3};
  const auto executable = build(std::move(graph), std::array{WeightData{weight.data(), false}});
  weight = {0, 0};

  Floats in = {10, 20};
  Floats y(2);
  call(*executable, {in.data()}, {y.data(), weight.data()});
  EXPECT_EQ(y, (Floats{16, 32}));
  EXPECT_EQ(weight, (Floats{2, 3}));
  EXPECT_EQ(executable->summary().steps.size(), 2);
  EXPECT_EQ(executable->summary().weight_bytes, 16);
  const std::vector<void*> in_pointers = {in.data()};
  const std::vector<void*> out_pointers = {y.data(), weight.data()};
  EXPECT_EQ(executable->profile({in_pointers, out_pointers, {}, nullptr}).size(), 2);
}

TEST_F(CpuTest, UpdatesFollowAllReads) {
  Value p = graph.add_input("p", DType::Float32, {2});
  Value q = graph.add_input("q", DType::Float32, {2});
  graph.add_output("old", p);
  graph.add_update(p, b.slice(q, 0, 1, 2, -1));
  graph.add_update(q, p);
  Floats first = {1, 2};
  Floats second = {3, 4};
  Floats old(2);
  call(*build(std::move(graph), {}), {first.data(), second.data()}, {old.data()});
  EXPECT_EQ(old, (Floats{1, 2}));
  EXPECT_EQ(first, (Floats{4, 3}));
  EXPECT_EQ(second, (Floats{1, 2}));
}

TEST_F(CpuTest, ThreadsCallWithTheirOwnSizes) {
  const Size n = Size::symbol("n", 1, 1 << 20);
  Value x = graph.add_input("x", DType::Float32, {n});
  Value tail = b.slice(b.cast(b.iota(2 * n), DType::Float32), 0, n, n);
  graph.add_output("y", b.sub(b.add(x, tail), b.cast(b.size_value(n), DType::Float32)));
  const auto executable = build(std::move(graph), {});
  std::vector<std::jthread> threads;
  for (const int64_t size : {1, 5, 70'000, 200'000}) {
    threads.emplace_back([&, size] {
      Floats ones(size, 1);
      Floats y(size);
      Floats expected(size);
      std::iota(expected.begin(), expected.end(), 1.0F);
      call(*executable, {ones.data()}, {y.data()}, {{"n", size}});
      EXPECT_EQ(y, expected);
    });
  }
}

}  // namespace
}  // namespace tensorweld::cpu
