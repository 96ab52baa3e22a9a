// The functions of hardware.cuh against their definitions. Run on a GPU, these check the emulator's reading of them.
#include "base/format.h"
#include "ir/scalar_types.h"
#include "runtime/programs.h"

namespace tensorweld::cuda {
namespace {

using Floats = std::vector<float>;

#define REQUIRE_HOPPER() \
  if (device_target(0).capability != 90) GTEST_SKIP() << "needs capability 90"

/// Small integers, whose products add up exactly.
float value_at(int index) { return static_cast<float>(index * 7919 % 61 - 30); }

std::vector<Half> halves(int count) {
  std::vector<Half> values;
  for (int i = 0; i < count; ++i) values.push_back(convert<Half>(value_at(i)));
  return values;
}

struct Geometry {
  int threads = 32, shared_bytes = 0, blocks = 1, cluster = 1;
  std::optional<TensorMap> map;
};

/// Runs a body in which `x` is `halves(8192)`, `y` is the result, `t` is the thread and `base` is shared memory.
Floats run(const Geometry& geometry, int results, const std::string& body) {
  Program program{.signature = {.inputs = {{"x"}}, .outputs = {{"y"}}}};
  program.kernels = {kernel("probe", geometry.threads,
                            formatted("const Half* x, float* y{}", geometry.map ? ", TW_BY_VALUE TensorMap map" : ""),
                            "const int t = thread_index(); const uint32_t base = shared_address(shared_memory());"
                            "Half* shared = reinterpret_cast<Half*>(shared_memory());" +
                                body)};
  program.kernels[0].shared_bytes = geometry.shared_bytes;
  program.kernels[0].cluster = geometry.cluster;
  program.call.steps = {{0, {geometry.blocks, 1, 1}, {Buffer{Space::Input}, Buffer{Space::Output}}}};
  if (geometry.map) program.call.steps[0].arguments.emplace_back(*geometry.map);
  const auto executable = compile_and_load(program);

  // The second call has other addresses, so it sees patched arguments.
  Tensors first(std::vector<Half>(8192), results);
  Tensors second(halves(8192), results);
  executable->run(first.call());
  executable->run(second.call());
  executable->synchronize();
  return to_host(second.output);
}

template <class Function>
Floats table(int rows, int columns, Function function) {
  Floats values;
  for (int i = 0; i < rows * columns; ++i) values.push_back(function(i / columns, i % columns));
  return values;
}

/// Of the rows at the start of `x`, `depth` long and 64 apart, and a right operand anywhere in `x`.
template <class Place>
Floats product(int rows, int columns, int depth, Place right) {
  return table(rows, columns, [&](int row, int column) {
    float sum = 0;
    for (int k = 0; k < depth; ++k) sum += value_at(64 * row + k) * value_at(right(k, column));
    return sum;
  });
}

TEST(Hardware, WarpsShuffleAndBlocksMeet) {
  const Floats sums = run({.threads = 96, .shared_bytes = 12}, 96, R"(
    int sum = t;
    for (int mask = 1; mask < 32; mask *= 2) sum += shuffle_xor_bits(sum, mask);
    int* totals = reinterpret_cast<int*>(shared);
    const bool has_forty = any_in_warp(t == 40);
    if (t % 32 == 5) totals[t / 32] = has_forty ? -sum : sum;
    sync_block();
    y[t] = totals[2 - t / 32];)");
  EXPECT_EQ(sums, table(3, 32, [](int warp, int) { return std::array{2544.F, -1520.F, 496.F}[warp]; }));
}

TEST(Hardware, MmaMultipliesWhatLdmatrixLoads) {
  const Floats result = run({.shared_bytes = 4096}, 16 * 16, R"(
    for (int cell = t; cell < 256; cell += 32) copy_async(base + 16 * cell, x + 8 * cell, true);
    commit_copies();
    wait_for_copies<0>();
    sync_block();
    uint32_t a[4], b[4];
    load_matrices<false>(a, base + t % 16 * 128 + t / 16 * 16);
    load_matrices<true>(b, base + 2048 + t % 16 * 128 + t / 16 * 16);
    float d[8] = {};
    mma<Half>(d, a, b[0], b[1]);
    mma<Half>(d + 4, a, b[2], b[3]);
    for (int i = 0; i < 8; ++i) y[(t / 4 + i / 2 % 2 * 8) * 16 + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];)");
  EXPECT_EQ(result, product(16, 16, 16, [](int k, int n) { return 1024 + 64 * k + n; }));
}

/// Copies `x` as 128 swizzled lines, and runs `step` for each 16 values of K to get 64 by 64 sums.
Floats run_wgmma(const std::string& step) {
  const TensorMap map{{Space::Input}, 0, {64, 128, 1, 1}, {128, 16384, 16384}, {64, 128, 1, 1}};
  return run({.threads = 128, .shared_bytes = 16384 + 8, .map = map}, 64 * 64, R"(
    const uint32_t barrier = base + 16384;
    if (t == 0) {
      barrier_init(barrier, 1);
      publish_barriers();
      barrier_expect(barrier, 16384);
      copy_box(base, map, 0, 0, 0, 0, barrier);
    }
    sync_block();
    barrier_wait(barrier, 0);
    const uint64_t lines = uint64_t{1} << 62 | uint64_t{64} << 32 | uint64_t{64} << 16 | base / 16;
    const int row = t / 32 * 16 + t % 32 / 4;
    uint32_t a[16];
    for (int i = 0; i < 16; ++i) {
      a[i] = *reinterpret_cast<const uint32_t*>(x + (row + i % 2 * 8) * 64 + i / 2 * 8 + t % 4 * 2);
      pin(a[i]);
    }
    float d[32] = {};
    wgmma_begin();
    _Pragma("unroll") for (int k = 0; k < 4; ++k) )" + step + R"(;
    wgmma_commit();
    wgmma_wait<0>();
    for (int i = 0; i < 32; ++i) pin(d[i]);
    for (int i = 0; i < 32; ++i) y[(row + i / 2 % 2 * 8) * 64 + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];)");
}

TEST(Hardware, WgmmaMultipliesWhatTheCopyEngineSwizzles) {
  REQUIRE_HOPPER();
  EXPECT_EQ(run_wgmma("wgmma_shared<Half, 64, false>(d, lines + 2 * k, lines + 512 + 2 * k, k > 0)"),
            product(64, 64, 64, [](int k, int n) { return 4096 + 64 * n + k; }));
  EXPECT_EQ(run_wgmma("wgmma<Half, 64, true>(d, a + 4 * k, lines + 512 + 128 * k, k > 0)"),
            product(64, 64, 64, [](int k, int n) { return 4096 + 64 * k + n; }));
}

TEST(Hardware, TheCopyEngineWalksAWindowOverPaddedImages) {
  REQUIRE_HOPPER();
  // Two images, 7 wide and 5 high. A window 3 wide and 5 high, with padding 1 and 2 and strides 2 and 1, has 4 by 5
  // positions in each. The copy starts at the second position, and takes the pixel at (2, 1) of each window.
  const TensorMap map{
      {Space::Input}, 16, {8, 7, 5, 2}, {16, 7 * 16, 35 * 16}, {8, 48}, 0, {{{-1, -2}, {-1, -2}, {2, 1}}}};
  const Floats result = run({.shared_bytes = 768 + 8, .map = map}, 48 * 8, R"(
    if (elect_one_lane()) {
      barrier_init(base + 768, 1);
      publish_barriers();
      barrier_expect(base + 768, 768);
      copy_pixels(base, map, 0, 1, -2, 0, 2, 1, base + 768);
    }
    sync_block();
    barrier_wait(base + 768, 0);
    for (int i = t; i < 384; i += 32) y[i] = widen(shared[i]);)");
  EXPECT_EQ(result, table(48, 8, [](int line, int channel) {
              const int position = line + 1;
              const int x = position % 4 * 2 - 1 + 2;
              const int y = position / 4 % 5 - 2 + 1;
              const int image = position / 20;
              return x < 7 && y >= 0 && y < 5 && image < 2 ? value_at(8 + ((image * 5 + y) * 7 + x) * 8 + channel) : 0;
            }));
}

TEST(Hardware, BlocksOfAClusterSendToEachOther) {
  REQUIRE_HOPPER();
  const Floats result = run({.shared_bytes = 520, .blocks = 8, .cluster = 4}, 8 * 32, R"(
    if (t == 0) {
      barrier_init(base + 512, 1);
      barrier_expect(base + 512, 512);
      publish_barriers();
    }
    sync_warp();
    cluster_arrive();
    cluster_wait();
    const float values[4] = {0, 0, 0, float(100 * block_x() + t)};
    const uint32_t next = address_in_block(base, (block_x() + 1) % 4);
    send(next + 16 * t, values, next + 512);
    barrier_wait(base + 512, 0);
    y[32 * block_x() + t] = reinterpret_cast<float*>(shared)[4 * t + 3];)");
  EXPECT_EQ(result, table(8, 32, [](int block, int t) { return 100 * (block / 4 * 4 + (block + 3) % 4) + t; }));
}

TEST(Emulator, ReportsWhatAGpuWouldNotForgive) {
  REQUIRE_EMULATOR();
  const Geometry geometry{.threads = 64, .shared_bytes = 100};
  EXPECT_USER_ERROR(run(geometry, 64, "y[t + 1] = 0;"), "probe, block (0, 0, 0), thread 63: illegal access");
  EXPECT_USER_ERROR(run(geometry, 64, "struct alignas(16) V { float v[4]; }; *(V*)y = *(const V*)(x + 4);"),
                    "not aligned to 16");
  EXPECT_USER_ERROR(run(geometry, 64, "shared[t] = x[t];"), "wrote beyond its 100 bytes of shared memory");
  EXPECT_USER_ERROR(run(geometry, 64, "if (t == 3) sync_warp(); else sync_block();"), "deadlock");
}

TEST(Emulator, GivesPoisonForWhatHasNotArrived) {
  REQUIRE_EMULATOR();
  if (device_target(0).capability < 80) GTEST_SKIP() << "copies are synchronous before capability 80";
  const Floats result = run({.threads = 1, .shared_bytes = 32}, 4, R"(
    y[0] = widen(shared[8]);
    copy_async(base, x, true);
    commit_copies();
    wait_for_copies<1>();
    y[1] = widen(shared[0]);
    wait_for_copies<0>();
    y[2] = widen(shared[0]);)");
  using testing::IsNan;
  EXPECT_THAT(result, testing::ElementsAre(IsNan(), IsNan(), value_at(0), IsNan()));
}

TEST(Emulator, RunsADependentKernelUpToItsWaitBeforeTheKernelBefore) {
  REQUIRE_EMULATOR();
  REQUIRE_HOPPER();
  Program program{.signature = {.inputs = {{"x"}}, .outputs = {{"y"}}}};
  program.kernels = {
      kernel("hasty", 1, "float* x", "const float early = *x; wait_for_dependencies(); *x = early + 1;")};
  program.call.steps.assign(2, {0, {1, 1, 1}, {Buffer{Space::Input}}});
  for (const bool dependent : {true, false}) {
    Tensors tensors(Floats{0}, 1);
    compile_and_load(program, {}, {.dependent_launch = dependent})->run(tensors.call());
    EXPECT_EQ(to_host(tensors.input)[0], dependent ? 1 : 2);
  }
}

}  // namespace
}  // namespace tensorweld::cuda
