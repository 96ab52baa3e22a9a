#include "backend/cuda/matvec_weights.h"

#include "backend/cuda/indexing.h"
#include "backend/cuda/steps.h"

namespace tensorweld::cuda {

MatvecWeights::MatvecWeights(PlanBuilder& plan, const Group& group, Value lines)
    : dtype_(lines->dtype), depth_(lines->dim(1).value()) {
  // A mean is taken out again by the sums of the rounded weights.
  if (group.row_moments != nullptr) rounds_scaled_ = group.row_moments->as<op::Moments>()->centred;
  is_in_place_ = (plan.program().choices().spares_copies || lines->stage == Stage::Call) && find_in_place(lines);
  if (is_in_place_) return;
  parts_ = {{lines, 0, lines->dim(0).value()}};
  alternates_ = false;
  scale_ = nullptr;
}

bool MatvecWeights::find_in_place(Value lines) {
  if (lines->is<op::Cast>() && lines->inputs[0]->is(Function::Mul) && byte_size(dtype_) == 2) {
    Value wide = lines->inputs[0]->inputs[0];
    Value repeated = lines->inputs[0]->inputs[1];
    if (!wide->is<op::Cast>() || wide->dtype != DType::Float32 || !repeated->is<op::Broadcast>()) return false;
    scale_ = repeated->inputs[0];
    if (scale_->rank() == 0 || scale_->dim(-1) != depth_ || scale_->elements() != depth_) return false;
    if (scale_->is<op::Cast>() && scale_->inputs[0]->dtype == dtype_) scale_ = scale_->inputs[0];
    lines = wide->inputs[0];
  }
  if (add_part(lines, lines->dim(0).value(), /*is_transposed=*/false)) return true;

  const auto merged = lines->is<op::Transpose>() ? merged_columns(lines->inputs[0]) : std::nullopt;
  alternates_ = merged && merged->alternate;
  return merged && std::ranges::all_of(merged->parts, [&](Value part) {
           return add_part(part, part->dim(1).value(), /*is_transposed=*/true);
         });
}

bool MatvecWeights::add_part(Value part, int64_t columns, bool is_transposed) {
  const Shape shape = is_transposed ? Shape{depth_, columns} : Shape{columns, depth_};
  const Shape strides = is_transposed ? Shape{1, depth_} : Shape{depth_, 1};
  const std::optional<StridedView> view =
      strided_view(part, shape, [](Value x) { return x->is<op::Weight, op::Input>(); });
  if (!view || view->base->dtype != dtype_ || view->strides != strides ||
      !view->offset.is_multiple_of(16 / byte_size(dtype_))) {
    return false;
  }
  parts_.push_back({view->base, view->offset.value(), columns});
  return true;
}

int MatvecWeights::scale_registers() const {
  return scale_ == nullptr ? 0 : 4 * byte_size(scale_->dtype) / byte_size(dtype_);
}

void MatvecWeights::describe(Problem& problem, KernelWriter& kernel) const {
  const auto pointer = [&](Value x) {
    return kernel.pointer(x->is<op::Input>() ? kernel.plan().storage(x).buffer : dense_buffer(kernel.plan(), x),
                          x->dtype);
  };
  std::string line;
  int64_t first = 0;
  for (const Part& part : parts_) {
    const std::string index = alternates_ ? "column / 2" : first == 0 ? "column" : formatted("(column - {})", first);
    const std::string start = formatted("{} + {} + {} * kDepth", pointer(part.matrix), part.offset, index);
    first += part.columns;
    const std::string is_within = alternates_ ? "column % 2 == 0" : formatted("column < {}", first);
    line += &part == &parts_.back() ? start : formatted("{} ? {} : ", is_within, start);
  }
  problem.add(formatted("TW_INLINE const Element* line(Index column) const {{ return {}; }}", line));
  problem.constant("kScales", scale_ != nullptr);
  problem.add(formatted("using Scale = {};", device_type(scale_ != nullptr ? scale_->dtype : dtype_)));
  if (scale_ == nullptr) return;
  problem.constant("kRoundsScaled", rounds_scaled_);
  problem.getter("const Scale*", "scales", pointer(scale_));
}

}  // namespace tensorweld::cuda
