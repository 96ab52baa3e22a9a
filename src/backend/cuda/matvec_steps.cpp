// Products of a few rows.
#include "backend/cuda/matvec_steps.h"

#include "backend/cuda/candidates.h"
#include "backend/cuda/epilogue.h"
#include "backend/cuda/matvec_weights.h"
#include "backend/cuda/quantized.h"
#include "backend/cuda/steps.h"
#include "base/format.h"
#include "passes/views.h"

namespace tensorweld::cuda {
namespace {

/// matvec.cuh explains these.
struct MatvecTiling {
  int lanes, groups, columns, loads, turns;
  double cycles;

  int threads() const { return lanes * groups; }
  std::string to_string() const {
    return formatted("{} groups of {} lanes take {} columns in {}x{} loads", groups, lanes, columns, turns, loads);
  }
};

struct MatvecProblem {
  int64_t rows, vectors, columns;
  int input_registers, scale_registers, width;

  std::string to_string() const {
    return formatted("matvec {}x{}x{}, input {} {}, width {}", rows, columns, vectors, input_registers, scale_registers,
                     width);
  }
};

std::vector<MatvecTiling> matvec_tilings(const MatvecProblem& problem, const Target& target) {
  constexpr int kMostWeightVectors = 12;
  constexpr int kMostInputRegisters = 64;
  constexpr double kTurnCycles = 900;
  std::vector<MatvecTiling> candidates;
  for (const int lanes : {1, 2, 4, 8, 16, 32, 64, 96, 128, 192, 256}) {
    // Fewer lanes would not read whole lines of the cache.
    if (lanes < std::min<int64_t>(problem.vectors, 8) || lanes > std::max<int64_t>(2 * problem.vectors - 1, 8)) {
      continue;
    }
    for (const int columns : {1, 2, 4, 8}) {
      const int64_t most_loads = std::max<int64_t>(
          std::min<int64_t>(kMostWeightVectors / columns,
                            kMostInputRegisters / (problem.rows * problem.input_registers + problem.scale_registers)),
          1);
      const auto turns = static_cast<int>(divide_up(problem.vectors, lanes * most_loads));
      const auto loads = static_cast<int>(divide_up(problem.vectors, int64_t{lanes} * turns));
      for (const int threads : {128, 192, 256}) {
        const int groups = threads / lanes;
        if (threads % lanes != 0 || columns % problem.width != 0 ||
            problem.rows * columns > std::min(32, lanes * problem.width)) {
          continue;
        }
        const auto blocks = static_cast<double>(
            divide_up(divide_up(problem.columns, int64_t{groups} * columns), target.multiprocessors));
        const auto instructions = static_cast<double>(
            problem.rows * (loads * turns * (16 * columns + 14 * problem.input_registers) + 8 * columns) + 60);
        candidates.push_back({lanes, groups, columns, loads, turns,
                              (1 + blocks * threads / kWarpgroup) * instructions +
                                  kTurnCycles * (turns - 1) * std::max(blocks / 4, 1.0)});
      }
    }
  }
  return candidates;
}

}  // namespace

void describe_matvec(Problem& problem, KernelWriter& kernel, const Group& group, int64_t rows, int64_t depth) {
  const int width = least_epilogue_width(group);
  problem.add(formatted("using Element = {};", device_type(group.anchor->inputs[0]->dtype)));
  problem.constant("kRows", rows);
  problem.constant("kDepth", depth);
  problem.constant("kWidth", width);
  problem.constant("kWeightsAreReadOnce", kernel.plan().program().weights_outgrow_l2());
  problem.constant("kMeasuresInput", group.row_moments != nullptr);
  add_sizes(problem, kernel, group);
  problem.add(Epilogue(kernel, group, width).to_struct());
}

void add_matvec(PlanBuilder& plan, const Group& group) {
  if (reads_quantized_weights(*group.anchor, plan.target())) return add_quantized_matvec(plan, group);
  const MatmulShape shape(*group.anchor);
  const DType dtype = group.anchor->inputs[0]->dtype;
  const int vector = 16 / byte_size(dtype);
  const int64_t depth = divide_up(shape.depth.value(), vector) * vector;
  const int64_t rows = shape.rows.value();
  Builder b(plan.program().graph());
  b.set_layer(group.anchor->layer);
  const auto padded = [&](Value x) { return b.pad(x, b.scalar(0.0, dtype), -1, 0, depth - shape.depth); };
  Value weights =
      padded(views::transpose(b, views::reshape(b, group.anchor->inputs[1], {shape.depth, shape.columns}), {1, 0}));

  const MatvecWeights lines(plan, group, weights);

  KernelWriter kernel(plan);
  kernel.describe(group);
  kernel.reach(weights->elements());
  Reader input(kernel, padded(group.anchor->inputs[0]), {1, rows, depth}, vector);
  const int width = least_epilogue_width(group);
  const MatvecProblem described{
      rows, depth / vector, shape.columns.value(), std::max(input.registers().total(), 4), lines.scale_registers(),
      width};
  const MatvecTiling t = plan.choose(described.to_string(), matvec_tilings(described, plan.target()));

  Problem problem;
  describe_matvec(problem, kernel, group, rows, depth);
  problem.constant("kLanes", t.lanes);
  problem.constant("kGroups", t.groups);
  problem.constant("kColumns", t.columns);
  problem.constant("kLoads", t.loads);
  problem.constant("kTurns", t.turns);
  lines.describe(problem, kernel);
  problem.add(input.to_struct("Input"));

  kernel.include("matvec");
  const int totals = t.threads() / std::min(t.lanes, kWarp) * static_cast<int>(rows) * (t.columns + 2);
  Geometry launch{divide_up(shape.columns.value(), int64_t{t.groups} * t.columns), t.threads(), totals * 4};
  launch.resident_blocks = 2;
  kernel.finish("matvec", kernel.run("Matvec", problem), launch,
                formatted("{}x{}x{}, {}{}", rows, shape.columns, shape.depth, t.to_string(),
                          lines.is_in_place() ? ", in place" : ""));
}

}  // namespace tensorweld::cuda
