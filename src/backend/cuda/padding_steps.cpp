#include "backend/cuda/steps.h"

namespace tensorweld::cuda {

void add_live_rows(PlanBuilder& plan, const Padding& padding) {
  Value mask = padding.mask;
  const int64_t word = byte_size(DType::Int32);
  const LiveRows live{&padding, plan.temporary(mask->dim(0) * word),
                      plan.temporary((mask->dim(0) * ceil_div(mask->dim(1), kRowGroup) + 1) * word)};
  plan.live_rows = live;

  KernelWriter kernel(plan);
  Problem problem;
  problem.constant("kRowGroup", kRowGroup);
  kernel.add_size(problem, "sequences", mask->dim(0));
  kernel.add_size(problem, "length", mask->dim(1));
  problem.getter("auto", "mask", kernel.pointer(plan.storage(mask).buffer, mask->dtype));
  problem.getter("int*", "extents", kernel.pointer(live.extents, DType::Int32));
  problem.getter("int*", "groups", kernel.pointer(live.groups, DType::Int32));
  kernel.include("live_rows");
  kernel.finish("live_rows", kernel.run("LiveRows", problem), {min(mask->elements(), 1), kWarp * kWarp, kWarp * 4},
                formatted("of {}", to_string(mask->shape)));
}

}  // namespace tensorweld::cuda
